-- One row per scope whose state went back to an earlier one three times or more. The rule lets that go on.
-- Each flip is a real write, and so counts as progress.
WITH compared AS (
    SELECT
        run_key, scope_key, agent, state_fp,
        state_fp <> lag(state_fp) OVER (PARTITION BY scope_key ORDER BY turn, end_ns, seq) AS changed
    FROM steps
    WHERE state_fp IS NOT NULL
),

scopes AS (
    SELECT run_key, agent, count(CASE WHEN changed THEN 1 END) AS changes, count(DISTINCT state_fp) AS states
    FROM compared
    GROUP BY run_key, scope_key, agent
)

SELECT runs.run_id, scopes.agent, changes + 1 - states AS flips, changes, states, runs.outcome
FROM scopes JOIN runs ON runs.run_key = scopes.run_key
WHERE changes + 1 - states >= 3 AND runs.stall_reason IS NULL
ORDER BY flips DESC, runs.run_id, changes, scopes.agent NULLS LAST, runs.run_key;
