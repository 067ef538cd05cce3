//! Approvals, claims, crashes and the kill switch in random order and at the same time, on two gateways.

use std::collections::HashSet;
use std::time::Duration;

use backstop_bus::Bus;
use backstop_proto::{
    AccessRole, Actor, Call, Caller, ClaimStepRequest, CompleteStepRequest, CreatePlanRequest, ReleasePlanRequest,
    ReviewPlanRequest, SetKillSwitchRequest,
};
use backstop_store::Store;
use parking_lot::Mutex;

use crate::{build_policies, create_databases, get_server_url, open_store};

#[derive(Clone, Copy, Debug)]
enum Operation {
    Approve(usize),
    Reject(usize),
    Claim(usize, u32),
    Release(usize),
    Complete(usize, u32),
    SetKillSwitch(bool),
}

/// The effects that callers have seen, or may have caused with a request that got no response.
#[derive(Default)]
struct ObservedState {
    approval_requested: HashSet<usize>,
    rejected: HashSet<usize>,
    released: HashSet<(usize, u32)>,
    is_known_stopped: bool,
}

async fn start_gateway(store: &Store) -> Bus {
    let bus = Bus::in_process();
    bus.consume_audit_events(async |_| Ok(())).await.unwrap();
    backstop_gateway::start(&bus, &build_policies("tools.pay.confirm = 'always'"), store, &Default::default())
        .await
        .unwrap();
    bus
}

/// Whether it succeeded.
async fn execute_operation(bus: &Bus, org: &str, plans: &[String], operation: Operation) -> bool {
    let actor = Some(Actor { org: org.into(), name: "ana".into(), rank: AccessRole::Admin.into(), ..Actor::default() });
    let caller = Some(Caller { org: org.into(), ..Caller::default() });
    let review = |plan: usize, approve| ReviewPlanRequest {
        actor: actor.clone(),
        plan: plans[plan].clone(),
        approve,
        ..ReviewPlanRequest::default()
    };
    match operation {
        Operation::Approve(plan) => bus.call(review(plan, true)).await.is_ok(),
        Operation::Reject(plan) => bus.call(review(plan, false)).await.is_ok(),
        Operation::Claim(plan, step) => bus
            .call(ClaimStepRequest { caller, plan: plans[plan].clone(), step, ..ClaimStepRequest::default() })
            .await
            .is_ok(),
        Operation::Release(plan) => bus.call(ReleasePlanRequest { caller, plan: plans[plan].clone() }).await.is_ok(),
        Operation::Complete(plan, step) => bus
            .call(CompleteStepRequest { caller, plan: plans[plan].clone(), step, ..CompleteStepRequest::default() })
            .await
            .is_ok(),
        Operation::SetKillSwitch(stopped) => {
            bus.call(SetKillSwitchRequest { actor, stopped, ..SetKillSwitchRequest::default() }).await.is_ok()
        }
    }
}

/// Operations on one step of one plan, which will race.
fn generate_operations(random: &mut fastrand::Rng) -> Vec<Operation> {
    let plan = random.usize(..3);
    let step = random.u32(..2);
    let sets_kill_switch = random.u8(..4) == 0;
    let mut operations: Vec<_> = (0..4)
        .map(|_| match random.u8(..24) {
            0..4 => Operation::Approve(plan),
            4 => Operation::Reject(plan),
            5..16 => Operation::Claim(plan, step),
            16..18 => Operation::Release(plan),
            _ => Operation::Complete(plan, step),
        })
        .collect();
    operations.extend(sets_kill_switch.then(|| Operation::SetKillSwitch(random.u8(..3) == 0)));
    random.shuffle(&mut operations);
    operations
}

async fn run_interleaving(seed: u64, stores: &[Store; 2]) -> usize {
    let mut random = fastrand::Rng::with_seed(seed);
    let org = format!("org{seed}");
    let observed = Mutex::new(ObservedState::default());
    let mut replicas = [start_gateway(&stores[0]).await, start_gateway(&stores[1]).await];
    let mut plans = Vec::new();
    for _ in 0..3 {
        let calls = vec![Call { name: "pay".into(), arguments: "{}".into(), ..Call::default() }; 2];
        let proposed = replicas[0]
            .call(CreatePlanRequest {
                caller: Some(Caller { org: org.clone(), ..Caller::default() }),
                calls,
                ..CreatePlanRequest::default()
            })
            .await;
        plans.push(proposed.unwrap().plan.unwrap().spec().id.clone());
    }
    for _ in 0..25 {
        let operations = generate_operations(&mut random);
        let (stopped_before, rejected_before) = {
            let mut observed = observed.lock();
            observed.is_known_stopped &=
                !operations.iter().any(|operation| matches!(operation, Operation::SetKillSwitch(false)));
            observed.approval_requested.extend(
                operations
                    .iter()
                    .filter_map(|operation| if let Operation::Approve(plan) = operation { Some(*plan) } else { None }),
            );
            (observed.is_known_stopped, observed.rejected.clone())
        };
        // A crash drops a request at any point, and its caller gets no response.
        let mut choose_timeout = |operation| {
            if !matches!(operation, Operation::SetKillSwitch(_)) && random.u8(..6) == 0 {
                Duration::from_micros(random.u64(..3000))
            } else {
                Duration::MAX
            }
        };
        let racing: Vec<_> = operations
            .into_iter()
            .enumerate()
            .map(|(index, operation)| (&replicas[index % 2], operation, choose_timeout(operation)))
            .collect();
        let race = async |(bus, operation, timeout): (&Bus, Operation, Duration)| {
            if tokio::time::timeout(timeout, execute_operation(bus, &org, &plans, operation)).await != Ok(true) {
                return;
            }
            let mut observed = observed.lock();
            let steps = match operation {
                Operation::Claim(plan, step) => vec![(plan, step)],
                Operation::Release(plan) => vec![(plan, 0), (plan, 1)],
                Operation::Reject(plan) => return observed.rejected.extend([plan]),
                Operation::SetKillSwitch(stopped) => return observed.is_known_stopped = stopped,
                _ => return,
            };
            for (plan, step) in steps {
                assert!(
                    observed.approval_requested.contains(&plan) && !rejected_before.contains(&plan),
                    "seed {seed}: {operation:?} without an approval"
                );
                assert!(!stopped_before, "seed {seed}: {operation:?} after a stop");
                assert!(observed.released.insert((plan, step)), "seed {seed}: {operation:?} twice");
            }
        };
        futures::future::join_all(racing.into_iter().map(race)).await;
        if random.u8(..12) == 0 {
            replicas[0] = start_gateway(&stores[0]).await;
        }
    }
    observed.into_inner().released.len()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_step_is_released_twice_unapproved_or_after_a_stop() {
    get_server_url("TEST_POSTGRES");
    let (_directory, urls) = create_databases().await;
    for url in urls {
        let stores = [open_store(&url).await, open_store(&url).await];
        let mut released = 0;
        for seed in 0..20 {
            released += run_interleaving(seed, &stores).await;
        }
        assert!(released > 20, "too few steps were released: {released}");
    }
}
