//! The metrics recorder.

use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

const HISTOGRAM_BUCKETS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 4.0, 8.0, 30.0, 120.0];
const UPKEEP_INTERVAL: Duration = Duration::from_secs(2);

pub fn install_recorder() -> anyhow::Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().set_buckets(&HISTOGRAM_BUCKETS)?.install_recorder()?;
    // Samples accumulate in memory until upkeep aggregates them into their buckets.
    let upkeep_handle = handle.clone();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(UPKEEP_INTERVAL);
            upkeep_handle.run_upkeep();
        }
    });
    initialize_metrics();
    Ok(handle)
}

/// Prometheus misses the first increase of a counter whose first sample is above zero.
fn initialize_metrics() {
    for guard in ["classifier", "scanner", "gateway", "sanitizer", "counters"] {
        metrics::counter!("backstop_degraded_total", "guard" => guard).increment(0);
    }
    for name in ["backstop_shed_total", "backstop_events_dropped_total"] {
        metrics::counter!(name).increment(0);
    }
    metrics::gauge!("backstop_config_valid").set(1);
}
