//! libFuzzer's way in. `tests/fuzz/run` builds it, and names the target in `FUZZ_TARGET`.
#![no_main]

mod targets;

static TARGET: std::sync::LazyLock<targets::Target> = std::sync::LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    targets::find_target(&name).expect("there is such a target")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
