//! The command line.
//!
//! Clap derives commands and flags from variant and field names, and help from doc comments, including those on an
//! argument struct. Changing any of them changes the released interface.

mod admin;
mod admin_args;
mod classify;
mod dataset;
mod demo;
mod eval;
mod json;
mod output;
mod policy;
mod policy_args;
mod remote;
mod sanitize;
mod scan;
mod train;

use clap::{CommandFactory, Parser, Subcommand};

use self::output::print_line;
use crate::serve::{self, ServeArgs, Service};

/// Guardrails for LLM agents. An agent will be fooled, and Backstop makes that harmless.
#[derive(Parser)]
#[command(name = "backstop", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run every service in one process
    Up(ServeArgs),
    /// Run one service of a fleet
    Serve {
        service: Service,
        #[command(flatten)]
        args: ServeArgs,
    },
    /// Bring a database's schema up to date, and grant each service's role its tables
    Migrate(ServeArgs),
    /// Watch a poisoned invoice fool an agent, unguarded and then guarded
    Demo(demo::DemoArgs),
    /// Judge a message
    Classify(classify::ClassifyArgs),
    /// Look for orders in files and directories. Exits with 1 if any is quarantined
    Scan(scan::ScanArgs),
    /// Rewrite a model's reply, as it arrives on standard input
    Sanitize(sanitize::SanitizeArgs),
    /// Measure the detectors on labelled rows
    Eval(eval::EvalArgs),
    /// Fit the decision model
    Train(train::TrainArgs),
    /// Draft and check policies
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    #[command(flatten)]
    Admin(admin_args::AdminCommand),
    /// Print the OpenAPI document
    Openapi,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// The scanner's child process
    #[command(hide = true)]
    Extract,
}

/// Returns whether the command's check passed.
pub async fn run_command(command: Command) -> anyhow::Result<bool> {
    match command {
        Command::Up(args) => serve::run_services(None, args).await?,
        Command::Serve { service, args } => serve::run_services(Some(service), args).await?,
        Command::Migrate(args) => serve::migrate_database(args).await?,
        Command::Demo(args) => demo::run_demo(args).await?,
        Command::Classify(args) => return classify::classify_message(args),
        Command::Scan(args) => return scan::scan_paths(args).await,
        Command::Sanitize(args) => sanitize::sanitize_input(args)?,
        Command::Eval(args) => return eval::evaluate_detectors(args).await,
        Command::Train(args) => train::train_model(args)?,
        Command::Policy(command) => policy::run_policy_command(command).await?,
        Command::Admin(command) => return admin::run_admin_command(command).await,
        Command::Openapi => print_line!("{:#}", backstop_edge::build_openapi_document()),
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "backstop", &mut std::io::stdout());
        }
        Command::Extract => backstop_scanner::run_sandbox_child()?,
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn argument_definitions_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn argument_constraints_are_enforced() {
        for (command_line, expected_valid) in [
            ("backstop plans", true),
            ("backstop plans approve 7 --allow-tool send --json", true),
            ("backstop plans approve 7 --allow-tool send --trust-destinations", false),
            ("backstop keys create --agent mailer --scopes proxy,plans", true),
            ("backstop keys create", false),
            ("backstop people", false),
            ("backstop gate -- ls -l", true),
            ("backstop gate", false),
            ("backstop eval rows.jsonl --min-recall 1", true),
            ("backstop eval rows.jsonl --min-recall 1.5", false),
        ] {
            assert_eq!(Cli::try_parse_from(command_line.split(' ')).is_ok(), expected_valid, "{command_line}");
        }
    }
}
