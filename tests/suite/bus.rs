//! One suite for both buses.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use backstop_bus::{Bus, RpcResult};
use backstop_proto::rpc_error::Kind;
use backstop_proto::{Caller, Event, PlanDecided, RpcError, SanitizeRequest, SanitizeResponse};
use futures::StreamExt;

use crate::{NATS_LOCK, get_server_url};

async fn handle_echo(call_count: Arc<AtomicUsize>, request: SanitizeRequest) -> RpcResult<SanitizeRequest> {
    call_count.fetch_add(1, Ordering::Relaxed);
    let text = match &*request.text {
        "fault" => return Err(RpcError::forbidden("no")),
        "panic" => panic!("as asked"),
        "stall" => std::future::pending().await,
        "trace" => backstop_telemetry::get_trace_id(),
        _ => request.text,
    };
    Ok(SanitizeResponse { text, ..SanitizeResponse::default() })
}

fn build_request(text: &str) -> SanitizeRequest {
    SanitizeRequest { text: text.into(), ..SanitizeRequest::default() }
}

async fn run_suite(client: Bus, service: Bus) {
    assert_eq!(client.call(build_request("nobody")).await.unwrap_err().kind(), Kind::Unavailable);
    service.serve(&Arc::default(), handle_echo).await.unwrap();
    for text in [String::new(), "hello".into(), "é".repeat(3 << 20)] {
        assert!(client.call_with_timeout(Duration::from_secs(60), build_request(&text)).await.unwrap().text == text);
    }
    assert_eq!(client.call(build_request("fault")).await.unwrap_err(), RpcError::forbidden("no"));
    assert_eq!(client.call(build_request("panic")).await.unwrap_err().kind(), Kind::Unavailable);
    assert_eq!(
        client.call_with_timeout(Duration::from_millis(50), build_request("stall")).await.unwrap_err().kind(),
        Kind::Unavailable
    );

    let trace = "0af7651916cd43dd8448eb211c80319c";
    let traced = backstop_telemetry::with_parent_span(
        tracing::Span::none(),
        Some(&format!("00-{trace}-b7ad6b7169203331-01")),
        client.call(build_request("trace")),
    );
    assert_eq!(traced.await.unwrap().text, trace);

    let mut subscriptions = [client.subscribe::<PlanDecided>().await.unwrap(), service.subscribe().await.unwrap()];
    client.publish(&PlanDecided { plan: "p".into() }).await;
    for subscription in &mut subscriptions {
        assert_eq!(subscription.next().await.unwrap().plan, "p");
    }

    // Events wait for their consumer, and come again after it fails.
    client.record_audit_event(Event::new(&Caller::default(), "suite", "one"));
    let attempts = AtomicUsize::new(0);
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    let consume = move |events: Vec<Event>| {
        let failed = attempts.fetch_add(1, Ordering::Relaxed) == 0;
        events
            .into_iter()
            .filter(|event| event.layer == "suite" && !failed)
            .for_each(|event| drop(sender.send(event.kind)));
        std::future::ready(if failed { Err(RpcError::unavailable("not yet")) } else { Ok(()) })
    };
    service.consume_audit_events(consume).await.unwrap();
    assert_eq!(receiver.recv().await.unwrap(), "one");
}

#[tokio::test]
async fn the_in_process_bus_passes_the_suite() {
    let bus = Bus::in_process();
    run_suite(bus.clone(), bus).await;
}

#[tokio::test]
async fn the_nats_bus_passes_the_suite() {
    let _guard = NATS_LOCK.lock().await;
    let url = get_server_url("TEST_NATS");
    let connect = async || Bus::connect(&url, "test").await.unwrap();
    let client = connect().await;
    run_suite(client.clone(), connect().await).await;

    // Replicas share requests, and each is answered once.
    let call_count = Arc::<AtomicUsize>::default();
    connect().await.serve(&call_count, handle_echo).await.unwrap();
    for _ in 0..100 {
        client.call(build_request("shared")).await.unwrap();
    }
    assert!((1..100).contains(&call_count.load(Ordering::Relaxed)));
}
