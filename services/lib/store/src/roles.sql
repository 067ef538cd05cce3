-- Each service's role gets its own tables and no others. A role that does not exist is skipped.
DO $$
DECLARE
    role_grant record;
BEGIN
    FOR role_grant IN SELECT * FROM (VALUES
        ('backstop_classifier', 'SELECT, INSERT, DELETE', 'refusals'),
        ('backstop_gateway', 'SELECT, INSERT, UPDATE, DELETE', 'plans, provenance, reports, pending_results, passages'),
        ('backstop_gateway', 'SELECT, INSERT, UPDATE', 'switches'),
        ('backstop_keeper', 'SELECT, INSERT, UPDATE, DELETE', 'memories, members, api_keys, notes'),
        ('backstop_keeper', 'SELECT, INSERT, DELETE', 'memory_versions, memory_words'),
        ('backstop_keeper', 'SELECT, INSERT', 'orgs'),
        ('backstop_alerter', 'SELECT, INSERT, DELETE, UPDATE (person, agent, decided_by)', 'events'),
        ('backstop_alerter', 'SELECT, INSERT, UPDATE, DELETE', 'alerts')
    ) AS grants (role_name, privilege_list, table_list)
    WHERE EXISTS (SELECT 1 FROM pg_roles WHERE rolname = role_name) LOOP
        EXECUTE format('GRANT %s ON %s TO %I', role_grant.privilege_list, role_grant.table_list, role_grant.role_name);
        EXECUTE format('GRANT SELECT ON data_key, _sqlx_migrations TO %I', role_grant.role_name);
    END LOOP;
END $$;
