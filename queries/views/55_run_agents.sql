-- One row per run and agent that took part in it, so that a sub-agent is judged on its own runs.
-- An agent with no name is there only if it made calls: otherwise it is just a span around the real ones.
CREATE OR REPLACE TEMP TABLE run_agents AS
SELECT
    run_key, agent,
    count(CASE WHEN role = 'tool' THEN 1 END) AS calls,
    count(CASE WHEN role = 'tool' AND turn IS NOT NULL AND evidence = 'none' AND NOT only_sleeps THEN 1 END)
        AS blind_calls,
    min(nudge_at) AS nudge_at
FROM members
WHERE role = 'tool' OR (role = 'agent' AND agent IS NOT NULL)
GROUP BY run_key, agent;
