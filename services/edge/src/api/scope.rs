//! The scopes that a key can be limited to. An operation's OpenAPI tag is the scope that it requires.

pub trait Scope {
    const NAME: &'static str;
}

pub struct AdminScope;

impl Scope for AdminScope {
    const NAME: &'static str = "admin";
}

pub struct AuditScope;

impl Scope for AuditScope {
    const NAME: &'static str = "audit";
}

pub struct GuardsScope;

impl Scope for GuardsScope {
    const NAME: &'static str = "guards";
}

pub struct MemoriesScope;

impl Scope for MemoriesScope {
    const NAME: &'static str = "memories";
}

pub struct PlansScope;

impl Scope for PlansScope {
    const NAME: &'static str = "plans";
}
