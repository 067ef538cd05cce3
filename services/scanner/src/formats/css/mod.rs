//! The subset of CSS parsing and the cascade that determines whether an element's text is visible.

mod computed_style;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};

use backstop_text::{is_listed, pattern};
use regex::Captures;
use scraper::{ElementRef, Html, Selector};

pub use computed_style::ComputedStyle;
use computed_style::{Properties, SUPPORTED_PROPERTIES};

/// Maps presentational HTML and SVG attributes to the properties that they set.
const PRESENTATIONAL_ATTRIBUTES: [(&str, &str); 6] = [
    ("color", "color"),
    ("text", "color"),
    ("fill", "fill"),
    ("bgcolor", "background-color"),
    ("display", "display"),
    ("opacity", "opacity"),
];

#[derive(Clone)]
struct Declaration {
    property: String,
    value: String,
    is_important: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Specificity {
    id_count: usize,
    class_count: usize,
}

struct Rule {
    selector: Selector,
    specificity: Specificity,
    declarations: Vec<Declaration>,
}

pub struct Stylesheet {
    /// A later rule overrides an earlier one.
    rules: Vec<Rule>,
}

impl Stylesheet {
    pub fn from_document(document: &Html) -> Self {
        // Comments, imports, and media queries for print, narrow screens and dark mode.
        pattern!(
            IGNORED_SYNTAX = concat!(
                r"(?s)/\*.*?\*/",
                r"|@media[^{]*(?:print|max-width|dark)[^{]*\{(?:[^{}]*\{[^{}]*\})*\s*\}",
                r"|@(?:import|charset)[^\n]*?;"
            )
        );
        let elements = document.root_element().descendent_elements();
        let source: String =
            elements.filter(|element| element.value().name() == "style").flat_map(|element| element.text()).collect();
        let mut rules = parse_rules(&substitute_variables(&IGNORED_SYNTAX.replace_all(&source, "")));
        rules.sort_by_key(|rule| rule.specificity);
        Self { rules }
    }

    pub fn compute_style(&self, element: ElementRef, parent_style: ComputedStyle) -> ComputedStyle {
        let mut style = parent_style;
        style.is_subtree_hidden |= is_hidden_by_default(element);
        let mut properties: Properties = PRESENTATIONAL_ATTRIBUTES
            .into_iter()
            .filter_map(|(attribute, property)| Some((property, element.attr(attribute)?)))
            .collect();
        let inline_declarations = element.attr("style").map(parse_declarations).unwrap_or_default();
        let mut cascade: Vec<_> = self
            .rules
            .iter()
            .filter(|rule| rule.selector.matches(&element))
            .flat_map(|rule| &rule.declarations)
            .chain(&inline_declarations)
            .collect();
        cascade.sort_by_key(|declaration| declaration.is_important);
        properties.extend(cascade.into_iter().map(|declaration| (&*declaration.property, &*declaration.value)));
        if !properties.is_empty() {
            style.apply_properties(&properties);
        }
        style
    }
}

pub fn is_closed_details(element: ElementRef) -> bool {
    element.value().name() == "details" && element.attr("open").is_none()
}

/// Whether a browser hides `element` without any author style.
fn is_hidden_by_default(element: ElementRef) -> bool {
    let name = element.value().name();
    ["head", "template", "noscript", "desc", "metadata"].contains(&name)
        || element.attr("hidden").is_some()
        || (name == "dialog" && element.attr("open").is_none())
        || (name != "summary" && element.parent().and_then(ElementRef::wrap).is_some_and(is_closed_details))
}

/// Assumes that each variable has one value for the entire document.
fn substitute_variables(css: &str) -> Cow<'_, str> {
    pattern!(DEFINITION = r"(--[A-Za-z0-9_-]+)\s*:([^;{}]{1,100})[;}]");
    pattern!(REFERENCE = r"var\(\s*(--[A-Za-z0-9_-]+)\s*\)");
    let mut variables: HashMap<&str, &str> = HashMap::new();
    for (_, [name, value]) in DEFINITION.captures_iter(css).map(|captures| captures.extract()) {
        variables.insert(name, value);
    }
    REFERENCE.replace_all(css, |captures: &Captures| {
        variables.get(&captures[1]).map_or(&captures[0], |value: &&str| *value).to_owned()
    })
}

fn parse_rules(css: &str) -> Vec<Rule> {
    pattern!(RULE = r"([^{}]+)\{([^{}]*)\}");
    let mut rules = Vec::new();
    for (_, [selector_list, block]) in RULE.captures_iter(css).map(|captures| captures.extract()) {
        // Retain the last declaration of each property and importance.
        let mut declarations = parse_declarations(block);
        let mut seen_keys = HashSet::new();
        declarations.reverse();
        declarations.retain(|declaration| seen_keys.insert((declaration.property.clone(), declaration.is_important)));
        if declarations.is_empty() {
            continue;
        }
        for source in selector_list.split(',').map(str::trim).collect::<BTreeSet<_>>() {
            let Ok(selector) = Selector::parse(source) else { continue };
            let id_count = source.matches('#').count();
            let class_count = source.matches(['.', '[', ':']).count();
            let specificity = Specificity { id_count, class_count };
            rules.push(Rule { selector, specificity, declarations: declarations.clone() });
        }
    }
    rules
}

fn parse_declarations(block: &str) -> Vec<Declaration> {
    pattern!(COMMENT = r"(?s)/\*.*?\*/");
    let block = COMMENT.replace_all(block, "").to_lowercase();
    block
        .split(';')
        .filter_map(|declaration| declaration.split_once(':'))
        .map(|(property, value)| (property.trim(), value))
        .filter(|(property, _)| is_listed(SUPPORTED_PROPERTIES, property))
        .map(|(property, value)| Declaration {
            property: property.into(),
            value: value.split('!').next().unwrap_or_default().trim().into(),
            is_important: value.contains('!'),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use crate::testing::is_sample_hidden;

    #[test]
    fn applies_the_cascade() {
        let cases = [
            (".a { display: none }", true),
            (".a { display: none; display: block }", false),
            ("#b { display: none } .a { display: block }", true),
            ("p { display: none !important } #b { display: block }", true),
            (":root { --c: white; } p { color: var(--c) }", true),
            ("@media print { p { display: none } }", false),
        ];
        for (css, expected) in cases {
            let html = format!("<style>{css}</style><p class=a id=b>sample</p>");
            assert_eq!(is_sample_hidden(html), expected, "{css}");
        }
    }
}
