-- One row per run and agent that took part in it, so that a sub-agent is judged on its own runs.
-- An agent with no name is there only if it made calls: otherwise it is just a span around the real ones.
CREATE OR REPLACE TEMP TABLE run_agents AS
SELECT
    run_key, agent,
    CAST(sum(CASE WHEN role = 'tool' THEN spans ELSE 0 END) AS BIGINT) AS calls,
    CAST(sum(CASE WHEN role = 'tool' THEN blind ELSE 0 END) AS BIGINT) AS blind_calls,
    min(nudge_at) AS nudge_at
FROM scope_totals
WHERE role = 'tool' OR (role = 'agent' AND agent IS NOT NULL)
GROUP BY run_key, agent;
