-- Released calls whose results have not come back in a tool message. Each taints its conversation.
CREATE TABLE pending_results (
    owner TEXT NOT NULL, -- as in plans
    id TEXT NOT NULL, -- keyed hash of the history and the call
    org TEXT NOT NULL,
    person TEXT NOT NULL,
    person_scope TEXT NOT NULL, -- keyed hash of the key and the person
    tool TEXT NOT NULL, -- keyed hash
    call_id TEXT NOT NULL, -- keyed hash
    level BIGINT NOT NULL,
    is_public BIGINT NOT NULL,
    sealed BYTEA NOT NULL,
    inherited_until BIGINT NOT NULL, -- by the unnamed conversations of person_scope
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (owner, id)
);
CREATE INDEX pending_results_by_person ON pending_results (person_scope, inherited_until);
CREATE INDEX pending_results_by_expiry ON pending_results (expires_at);

-- Runs of words that a tainted model wrote.
CREATE TABLE passages (
    hash BIGINT PRIMARY KEY, -- keyed hash of the organisation and the words
    org TEXT NOT NULL,
    person TEXT NOT NULL,
    level BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX passages_by_expiry ON passages (expires_at);
