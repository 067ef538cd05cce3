//! The NATS subject of each message. Subjects are released names: they stay when a message or an RPC is renamed.

use crate::{KeysChanged, KillSwitch, PlanDecided};

/// A request that one replica of a service handles.
pub trait Rpc: prost::Message + Default + 'static {
    type Reply: prost::Message + Default + 'static;
    const SUBJECT: &str;
}

/// A message that every subscriber receives.
pub trait Broadcast: prost::Message + Default + 'static {
    const SUBJECT: &str;
}

macro_rules! rpcs {
    ($($request:ident => $reply:ident, $subject:literal;)*) => {$(
        impl Rpc for crate::$request {
            type Reply = crate::$reply;
            const SUBJECT: &str = concat!("backstop.v1.", $subject);
        }
    )*};
}

rpcs! {
    ListEventsRequest => ListEventsResponse, "alerter.list_events";
    CountEventsRequest => CountEventsResponse, "alerter.count_events";
    EraseNameRequest => EraseNameResponse, "alerter.erase_name";

    ClassifyRequest => ClassifyResponse, "classifier.classify";
    EraseRefusalsRequest => EraseRefusalsResponse, "classifier.erase_refusals";

    RunToolRequest => RunToolResponse, "edge.run_tool";

    RecordContentRequest => RecordContentResponse, "gateway.report";
    AuthorizeCallsRequest => AuthorizeCallsResponse, "gateway.decide";
    CheckConversationRequest => CheckConversationResponse, "gateway.begin";
    RecordOutputRequest => RecordOutputResponse, "gateway.record_output";
    ReleasePlanRequest => ReleasePlanResponse, "gateway.release";
    GetProvenanceRequest => GetProvenanceResponse, "gateway.get_provenance";
    CreatePlanRequest => CreatePlanResponse, "gateway.propose";
    ClaimStepRequest => ClaimStepResponse, "gateway.claim";
    CompleteStepRequest => CompleteStepResponse, "gateway.finish";
    ListPlansRequest => ListPlansResponse, "gateway.list_plans";
    ReviewPlanRequest => ReviewPlanResponse, "gateway.review";
    ErasePlansRequest => ErasePlansResponse, "gateway.erase_plans";
    GetKillSwitchRequest => GetKillSwitchResponse, "gateway.get_switch";
    SetKillSwitchRequest => SetKillSwitchResponse, "gateway.set_switch";

    CreateMemoryRequest => CreateMemoryResponse, "keeper.remember";
    CheckMemoryRequest => CheckMemoryResponse, "keeper.screen";
    SearchMemoriesRequest => SearchMemoriesResponse, "keeper.recall";
    ListMemoriesRequest => ListMemoriesResponse, "keeper.list_memories";
    ChangeMemoryRequest => ChangeMemoryResponse, "keeper.change_memory";
    DeleteMemoriesByOriginRequest => DeleteMemoriesByOriginResponse, "keeper.withdraw";
    EraseMemoriesRequest => EraseMemoriesResponse, "keeper.erase_memories";
    AuthenticateRequest => AuthenticateResponse, "keeper.authenticate";
    CreateOrgRequest => CreateOrgResponse, "keeper.create_org";
    ListOrgsRequest => ListOrgsResponse, "keeper.list_orgs";
    SetMemberRequest => SetMemberResponse, "keeper.set_member";
    ListMembersRequest => ListMembersResponse, "keeper.list_members";
    CreateKeyRequest => CreateKeyResponse, "keeper.create_key";
    RevokeKeyRequest => RevokeKeyResponse, "keeper.retire_key";
    ListKeysRequest => ListKeysResponse, "keeper.list_keys";
    PutEntryRequest => PutEntryResponse, "keeper.put_note";
    GetEntryRequest => GetEntryResponse, "keeper.get_note";

    SanitizeRequest => SanitizeResponse, "sanitizer.sanitize";

    ScanRequest => ScanResponse, "scanner.scan";
}

impl Broadcast for KillSwitch {
    const SUBJECT: &str = "backstop.v1.killswitch";
}

impl Broadcast for PlanDecided {
    const SUBJECT: &str = "backstop.v1.plans.decided";
}

impl Broadcast for KeysChanged {
    const SUBJECT: &str = "backstop.v1.keys.changed";
}
