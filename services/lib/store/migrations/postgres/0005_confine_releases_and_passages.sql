SELECT confine(name) FROM unnest(ARRAY['pending_results', 'passages']::regclass[]) AS name;
