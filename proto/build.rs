//! Generates the messages.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=backstop");
    let mut files =
        std::fs::read_dir("backstop/v1")?.map(|file| Ok(file?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let mut config = prost_build::Config::new();
    for name in [
        "Event",
        "Fragment",
        "ScanResponse",
        "Schedule",
        "KillSwitch",
        "GetKillSwitchResponse",
        "ListEventsResponse",
        "Member",
        "ListMembersResponse",
        "Key",
        "ListKeysResponse",
        "ListOrgsResponse",
        "DeleteMemoriesByOriginResponse",
    ] {
        config.type_attribute(
            format!(".backstop.v1.{name}"),
            "#[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)] #[serde(default)]",
        );
    }
    config
        .type_attribute(".backstop.v1.Schedule", "#[serde(deny_unknown_fields)]")
        .type_attribute(".backstop.v1.Key", "#[serde(deny_unknown_fields)]")
        .type_attribute(".backstop.v1.Member", "#[serde(deny_unknown_fields)]")
        .field_attribute(".backstop.v1.Key.secret", "#[serde(skip_serializing_if = \"String::is_empty\")]")
        .field_attribute(".backstop.v1.Event.traceparent", "#[serde(skip)]")
        .type_attribute(".backstop.v1.KillSwitch", "#[schema(as = Switch)]")
        .type_attribute(".backstop.v1.GetKillSwitchResponse", "#[schema(as = GetSwitchResponse)]")
        .type_attribute(".backstop.v1.DeleteMemoriesByOriginResponse", "#[schema(as = WithdrawResponse)]")
        .bytes([".backstop.v1.ScanRequest"])
        .compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
