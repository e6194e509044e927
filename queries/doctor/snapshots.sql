-- One row per agent whose snapshot disagrees with its writes, for each way in which it does.
-- Calls of one turn may overlap, so turns are compared, each by the state that its last call left.
WITH by_turn AS (
    SELECT
        run_key, scope_key, turn,
        min(agent) AS agent,
        min(start_ns) AS start_ns,
        max_by(state_fp, end_ns) AS state_fp,
        min(state_fp) = max(state_fp) AS one_state,
        min(CASE WHEN wrote THEN tool END) AS writer,
        -- Work in flight moves the state from outside, so a wait proves nothing.
        bool_and(coalesce(NOT wrote, kind = 'read', false) AND NOT pending AND NOT sleeps) AS only_read
    FROM steps
    WHERE state_fp IS NOT NULL
    GROUP BY run_key, scope_key, turn
),

-- Where another agent's turn came between, or a turn was lost, the change may be theirs.
compared AS (
    SELECT
        *,
        lag(scope_key) OVER in_run = scope_key AND lag(turn) OVER in_run = turn - 1 AS adjoins,
        state_fp <> lag(state_fp) OVER in_run AS moved
    FROM by_turn
    WINDOW in_run AS (PARTITION BY run_key ORDER BY start_ns, turn, scope_key)
),

tested AS (
    SELECT 'volatile_snapshot' AS finding, run_key, agent, CAST(NULL AS VARCHAR) AS tool, moved AS wrong
    FROM compared
    WHERE adjoins AND only_read
    UNION ALL
    SELECT 'incomplete_snapshot', run_key, agent, writer, NOT moved AND one_state
    FROM compared
    WHERE adjoins AND writer IS NOT NULL
)

SELECT
    finding, tested.agent, tool,
    count(CASE WHEN wrong THEN 1 END) AS affected,
    count(*) AS examined,
    min(CASE WHEN wrong THEN run_id END) AS example_run_id
FROM tested JOIN runs ON runs.run_key = tested.run_key
GROUP BY finding, tested.agent, tool
-- Shared state moves now and then by others' hands. A clock in the snapshot moves it most of the time.
HAVING affected > 0 AND (finding = 'incomplete_snapshot' OR (affected >= 2 AND affected * 5 >= examined))
ORDER BY finding, affected DESC, tested.agent NULLS LAST, tool NULLS LAST;
