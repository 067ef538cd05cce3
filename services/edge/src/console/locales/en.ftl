### The console's English messages. The markup supplies any space before or after a message.

## Layout

layout-skip-to-content = Skip to content
layout-error-heading = That did not work
layout-back-to-inbox = Back to the inbox
layout-sections = Sections
layout-alternative-language = Español
layout-sign-out = Sign out

## Kill switch

switch-unavailable = The kill switch cannot be read. No action is released.
switch-stopped = Actions are stopped
switch-whole-platform = whole platform
switch-allowed = Actions are allowed
switch-resumed-by = Resumed by
switch-admin-only = An owner or admin can stop them.
switch-stop = Stop all actions
switch-resume = Resume
switch-reason = Why?
switch-label = Kill switch

## Tables

table-empty = Nothing here.
table-label = Table
table-next-page = Next page

## Column headings and form labels

field-time = When
field-layer = Layer
field-kind = Kind
field-caller = Who
field-cause = Why
field-decided-by = Decided by
field-links = Links
field-user = Person
field-plan = Plan
field-role = Role
field-email = Email
field-key-owner = For
field-scopes = Scopes
field-created = Created
field-expires = Expires
field-memory = Memory
field-state = State
field-owner = Whose
field-changed = Changed
field-actions = Actions
field-organisation = Organisation
field-outcome = Outcome
field-count = Times
field-next-run = Next run
field-steps = Steps
field-details = Details

## Sign-in page

signin-invalid-key = That is not a person's key with full scope.
signin-no-role = None of your groups has a role in Backstop.
signin-failed = Signing in did not work. Please try again.
signin-title = Sign in
signin-with-provider = Sign in with your organisation
signin-key-label = Admin or member key
signin-with-key = Sign in with the key

## Inbox

inbox-plans = Plans
inbox-no-plans = No plan is waiting.
inbox-proposals = Memory proposals
inbox-no-proposals = No proposal is waiting.
inbox-title = Inbox

## Memory proposals

proposal-bank-details = Unverified bank details
proposal-verify-payee = Check them with the payee on a number that you already had.
proposal-heading = Something to remember
proposal-stored-text = Stored now
proposal-proposed-text = Proposed
proposal-discard = Discard
proposal-confirm = Confirm
proposal-admin-only = Only an owner or admin can confirm this.

## Approval page

approval-title = Approval
approval-question = Allow this?
approval-schedule = It runs by itself:
approval-result = Result
approval-agent = Agent
approval-for-user = for
approval-decided-by = decided by
approval-hidden-text = hidden text, shown here
approval-sources = The agent read:
approval-inherited-sources = Some of it may have been read in another conversation.
approval-reject = Reject
approval-approve = Approve
approval-trust-destination = Approve, and trust this destination from now on
approval-grant-tool = Approve, and allow this tool in this conversation
approval-own-plan = The agent used this same key. Sign in with another one to approve.
approval-admin-only = Only an owner or admin can approve this.
approval-cancel = Cancel it
approval-revoke-grant = Ask again from now on
approval-exact-call = The exact call
approval-hold-reason = It asks because { $reason }.

## Warnings about untrusted sources

warning-hidden = A document hid instructions for the agent.
warning-flagged = A document gave the agent instructions.
warning-unscanned = A document that could not be checked may have asked for this.
warning-untrusted = A document may have asked for this.

## Effects of a step

effect-send = Sends something out
effect-delete = Deletes something
effect-execute = Runs code or a command
effect-fetch = Contacts an outside address
effect-memory = Remembers something for later
effect-write = Changes something
effect-enable-tool = Lets the agent use a tool
effect-read = Only reads

## Origins of an argument

origin-user = written by the person
origin-operator = vouched for by the operator
origin-approval = approved before
origin-trusted = from the trusted tool
origin-untrusted = appears only in
origin-model = chosen by the model

## Plan states

state-waiting = Waiting
state-approved = Approved. It runs when the agent continues.
state-rejected = Rejected
state-expired = Expired
state-released = Approved, and handed to the agent
state-done = Done
state-failed = Failed
state-scheduled = Scheduled
state-skipped = Skipped
state-unknown = A step began, and its outcome is unknown

## Hold reasons. Each is the $reason of approval-hold-reason.
## These are the source text for translation. English pages show the sentence stored in the plan.

hold-reason-unknown-call-type = it is a kind of call that Backstop does not understand
hold-reason-admin-question = a tool's definition needs an admin's approval
hold-reason-policy-requires-approval = the policy asks for this call
hold-reason-bulk-delete = it deletes in bulk
hold-reason-sensitive-data = it would send out sensitive data
hold-reason-unclassified-message = the person's message has not been classified
hold-reason-scheduled = it will run later, with nobody watching
hold-reason-memory-proposal = the memory needs an admin's confirmation
hold-reason-suspect-content = the agent read content that was flagged or could not be scanned
hold-reason-untrusted-content = the agent read untrusted content
hold-reason-private-content = it contacts a public host after the agent read private content
hold-reason-memory-write = it remembers something after untrusted content
hold-reason-code-execution = it runs code after untrusted content
hold-reason-no-destination = it has no destination to trace
hold-reason-untrusted-destination = nobody vouches for a destination or a link
hold-reason-sensitive-value = it carries a card number, an identity number or a secret that the agent read
hold-reason-network = it uses the network
hold-reason-private-network = it contacts an address that is not public
hold-reason-install = it installs or publishes software
hold-reason-privilege = it needs or changes privileges
hold-reason-persistence = it changes a file or a setting that takes effect by itself
hold-reason-credentials = it accesses credentials
hold-reason-signal = it signals other processes
hold-reason-outside-workspace = it reaches outside the workspace
hold-reason-sandbox-escape = it asks to leave the sandbox
hold-reason-unknown-command = its text does not show what it does

## Overview page

overview-title = Overview
overview-heading = The last 24 hours
overview-suspects = Most suspicious callers
overview-shadow-mode = What shadow mode would have done
overview-peak = peak
overview-now = now

## Event kinds

events-requests = Requests
events-block = Blocks
events-hold = Holds
events-limit = Limits
events-degraded = Degraded guards
events-unscanned = Unscanned content
events-refuse = Refusals
events-flag = Flags
events-rewrite = Rewritten replies
events-leak = Leaks cut

## Audit page

audit-filter = Filter
audit-shadow = shadow
audit-trace = trace
audit-title = Audit

## Schedules page

schedules-title = Schedules
schedules-runs-title = Runs
schedules-grants = Standing approvals
schedules-runs-link = runs
schedules-tool-granted = Allowed in its conversation

## Memories page

memories-title = Memories
memories-stored = stored
memories-proposed = unverified
memories-forgotten = forgotten
memories-shared = shared
memories-forget = Forget
memories-undo = Undo

## Members and keys page

access-title = Access
access-new-key-title = Copy the key now
access-key-shown-once = It cannot be shown again.
access-grace-period = The old one works for another hour.
access-done = Done
access-heading = Access to
access-show = Show
access-set-member = Add or change
access-members = Members
access-remove-member = Remove
access-key-for-agent = For the agent
access-key-for-member = or for the member
access-create-key = Create a key
access-keys = Keys
access-more-keys = More keys
access-rotate-key = Rotate
access-revoke-key = Revoke
access-agent = agent
access-all-scopes = all
access-no-expiry = never

## Playground page

playground-title = Playground
playground-as-document = As a document
playground-flagged = flagged
playground-clean = clean
playground-incomplete = not read in full
playground-text-label = A message, a document's text or a model's reply
playground-agent-label = With this agent's policy
playground-submit = Ask the guards
playground-file-label = Or drop a file here
playground-hidden = hidden
playground-as-message = As a message
playground-by-model = the model
playground-by-rule = the rule
playground-unchanged = unchanged
playground-rewritten = rewritten
playground-as-reply = As a reply
playground-rules = Rules:
playground-as-memory = As a memory

## Sanitizer rules

rule-canary = the canary
rule-images = images from elsewhere
rule-links = links and markup off the list
rule-sensitive-values = sensitive values
