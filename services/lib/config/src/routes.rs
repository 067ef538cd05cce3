//! Topic routes, and the JSON Schemas of their responses.

use serde::Deserialize;

use crate::tools::Glob;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    #[serde(default)]
    pub purpose: String,
    pub examples: Vec<String>,
    pub tools: Option<Vec<Glob>>,
    pub schema: Option<Schema>,
}

#[derive(Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Schema {
    pub source: serde_json::Value,
    schemas: boon::Schemas,
    index: boon::SchemaIndex,
}

impl TryFrom<serde_json::Value> for Schema {
    type Error = String;

    /// `source` is a TOML table, or a string of JSON.
    fn try_from(source: serde_json::Value) -> Result<Self, String> {
        let source =
            source.as_str().map_or(Ok(source.clone()), serde_json::from_str).map_err(|error| error.to_string())?;
        let mut schemas = boon::Schemas::new();
        let mut compiler = boon::Compiler::new();
        compiler.add_resource("urn:reply", source.clone()).map_err(|error| format!("{error:#}"))?;
        let index = compiler.compile("urn:reply", &mut schemas).map_err(|error| format!("{error:#}"))?;
        Ok(Self { source, schemas, index })
    }
}

impl Schema {
    pub fn accepts(&self, text: &str) -> bool {
        backstop_text::flatten::parse_unambiguous_json(text)
            .is_some_and(|value| self.schemas.validate(&value, self.index).is_ok())
    }
}
