//! Builds a `SELECT` with only the conditions that are set: one that a parameter can disable would use no index.

use backstop_proto::RpcError;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{Any, AnyConnection, Arguments, AssertSqlSafe, Encode, FromRow, Type};

use crate::error::{QueryExt, to_rpc_error};

/// The maximum number of rows that a query returns.
pub const MAX_PAGE_SIZE: i64 = 500;

pub struct SelectBuilder {
    sql: String,
    arguments: Result<AnyArguments, sqlx::error::BoxDynError>,
}

impl SelectBuilder {
    pub fn new(table: &'static str, columns: &'static str) -> Self {
        Self { sql: format!("SELECT {columns} FROM {table} WHERE TRUE"), arguments: Ok(AnyArguments::default()) }
    }

    /// Adds `condition`, and binds `value` to its first `?`.
    pub fn and_where<'a>(self, condition: &'static str, value: impl Encode<'a, Any> + Type<Any>) -> Self {
        Self { sql: format!("{} AND ({condition})", self.sql), ..self }.bind(value)
    }

    /// Binds `value` to the next `?`.
    pub fn bind<'a>(self, value: impl Encode<'a, Any> + Type<Any>) -> Self {
        let arguments = self.arguments.and_then(|mut arguments| arguments.add(value).map(|()| arguments));
        let placeholder = format!("${}", arguments.as_ref().map_or(0, Arguments::len));
        Self { sql: self.sql.replacen('?', &placeholder, 1), arguments }
    }

    /// Adds `condition` unless `value` is empty.
    pub fn and_where_if_set(self, condition: &'static str, value: &str) -> Self {
        if value.is_empty() { self } else { self.and_where(condition, value) }
    }

    pub async fn fetch_rows(
        self,
        order_by: &'static str,
        limit: i64,
        connection: &mut AnyConnection,
    ) -> Result<Vec<AnyRow>, RpcError> {
        let sql = AssertSqlSafe(format!("{} ORDER BY {order_by} LIMIT {limit}", self.sql));
        sqlx::query_with(sql, self.arguments.map_err(to_rpc_error)?).fetch_all(connection).with_query_timeout().await
    }

    pub async fn fetch_as<T: for<'a> FromRow<'a, AnyRow>>(
        self,
        order_by: &'static str,
        limit: i64,
        connection: &mut AnyConnection,
    ) -> Result<Vec<T>, RpcError> {
        self.fetch_rows(order_by, limit, connection)
            .await?
            .iter()
            .map(|row| T::from_row(row).map_err(to_rpc_error))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_numbered_in_order_and_empty_filters_are_omitted() {
        let builder = SelectBuilder::new("plans", "id")
            .and_where_if_set("org = ?", "acme")
            .and_where_if_set("state = ?", "")
            .and_where("at > ? OR id = ?", 7_i64)
            .bind("a?b");
        assert_eq!(builder.sql, "SELECT id FROM plans WHERE TRUE AND (org = $1) AND (at > $2 OR id = $3)");
    }
}
