//! The parameters and responses that several resources share.

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::server::ApiError;

pub type ApiResult<T> = Result<Json<T>, ApiError>;

/// An object with no fields.
#[derive(Serialize, ToSchema)]
#[schema(as = Nothing)]
pub struct Empty {}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct IdParams {
    pub id: String,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageParams {
    /// Staff may name an organisation other than their own.
    pub org: String,
    /// The `next` of the previous page.
    pub after: String,
}

/// Parses the `value` of the parameter `name`. An empty `value` gives the default.
pub fn parse_optional_parameter<T: Default>(
    name: &str,
    value: &str,
    parse: fn(&str) -> Option<T>,
) -> Result<T, ApiError> {
    if value.is_empty() {
        return Ok(T::default());
    }
    parse(value).ok_or_else(|| ApiError::invalid(format_args!("`{name}` cannot be `{value}`")))
}
