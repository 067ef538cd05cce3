-- Without these, a filtered list reads its whole table to find a few rows.
CREATE INDEX plans_listed ON plans (state, created_at, id);
CREATE INDEX plans_by_person ON plans (person, created_at, id);
CREATE INDEX plans_by_parent ON plans (parent, created_at, id) WHERE parent <> '';
CREATE INDEX plans_standing ON plans (granted_until) WHERE granted_until > 0;

CREATE INDEX events_by_person ON events (person, id) WHERE person <> '';
CREATE INDEX events_by_plan ON events (plan, id) WHERE plan <> '';
CREATE INDEX events_by_kind ON events (kind, id);

CREATE INDEX memories_listed ON memories (state, id);
CREATE INDEX memories_shared ON memories (org, id) WHERE shared = 1;
