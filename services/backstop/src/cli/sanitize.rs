//! `backstop sanitize`: runs the sanitizer offline, on a stream.

use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use backstop_crypto::{Keyring, generate_token};
use backstop_proto::{SanitizerContext, SanitizerState};
use backstop_sanitizer::{Canary, Sanitizer};

use super::policy_args::PolicyArgs;
use crate::secrets::{SECRET_VAR, read_env_var};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct SanitizeArgs {
    /// [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub fn sanitize_input(args: SanitizeArgs) -> anyhow::Result<()> {
    let input: Box<dyn Read> = match &args.file {
        Some(path) => Box::new(std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
        None => Box::new(std::io::stdin()),
    };
    let secret = read_env_var(SECRET_VAR).unwrap_or_else(generate_token);
    let policy = args.policy.load_policy()?;
    let canary = Canary::new(&Keyring::new(&secret).derive_canary());
    let sanitizer = Sanitizer { policy: &policy, terms: &SanitizerContext::default(), canary: &canary };
    sanitize_stream(&sanitizer, input, std::io::stdout())
}

fn sanitize_stream(sanitizer: &Sanitizer<'_>, mut input: impl Read, mut output: impl Write) -> anyhow::Result<()> {
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    let mut state = SanitizerState::default();
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let byte_count = input.read(&mut buffer)?;
        let is_eof = byte_count == 0;
        let mut text = String::with_capacity(3 * byte_count + 16);
        let (_, _, is_malformed) = decoder.decode_to_string(&buffer[..byte_count], &mut text, is_eof);
        ensure!(!is_malformed, "the input is not UTF-8 or UTF-16 text");
        output.write_all(sanitizer.sanitize_chunk(&mut state, &text, is_eof).as_bytes())?;
        output.flush()?;
        ensure!(!state.cut, "the text was cut where the canary began");
        if is_eof {
            return Ok(());
        }
    }
}
