-- One row per call of a turn that might be anything but plain progress, or of the turn just before one.
-- Most turns are neither, and leaving them out here is what keeps the rule cheap.
CREATE OR REPLACE TEMP TABLE candidate_steps AS
WITH judged AS MATERIALIZED (
    SELECT
        run_key, scope_key, turn, agent, max_stalls, window_turns, start_ns, end_ns, tool, call_fp, call_key, answer,
        coalesce(wrote, false) AS wrote, failed, empty, pending, sleeps, only_sleeps, max_polls, pending_timeout_s,
        -- An imported call's id is its place in the file, which settles calls that share a time.
        CASE WHEN origin = 'import' THEN span_id ELSE seq END AS place, span_id
    FROM steps
),

recurring_keys AS (
    SELECT scope_key, call_key FROM judged
    WHERE call_key IS NOT NULL
    GROUP BY scope_key, call_key
    HAVING min(turn) < max(turn)
),

key_sightings AS (
    SELECT
        scope_key, call_key, turn,
        turn - lag(turn) OVER (PARTITION BY scope_key, call_key ORDER BY turn) AS turns_ago
    FROM judged SEMI JOIN recurring_keys USING (scope_key, call_key)
    GROUP BY scope_key, call_key, turn
),

answered AS (
    SELECT scope_key, turn, answer, wrote FROM judged WHERE answer IS NOT NULL
),

suspects AS (
    SELECT scope_key, turn FROM key_sightings WHERE turns_ago IS NOT NULL
    UNION ALL
    SELECT scope_key, turn FROM judged WHERE only_sleeps
    UNION ALL
    SELECT scope_key, turn FROM answered
    SEMI JOIN (SELECT scope_key, turn + 1 AS turn, answer FROM answered) AS before USING (scope_key, turn, answer)
    WHERE NOT wrote
),

candidates AS (
    SELECT scope_key, turn FROM suspects
    UNION
    SELECT scope_key, turn - 1 FROM suspects
),

first_arguments AS (
    SELECT scope_key, tool, min(turn) AS first_turn_with_args
    FROM judged SEMI JOIN (SELECT scope_key, tool FROM judged WHERE empty) AS emptied USING (scope_key, tool)
    WHERE call_fp IS NOT NULL AND NOT empty
    GROUP BY scope_key, tool
)

SELECT
    run_key, scope_key, turn, agent, max_stalls, start_ns, end_ns, place, span_id, tool, call_fp, call_key, answer,
    wrote, failed, pending, sleeps, only_sleeps, max_polls, pending_timeout_s,
    NOT only_sleeps AND (wrote OR coalesce(turns_ago > window_turns, true)) AS progressed,
    coalesce(turns_ago = 1, false) AS in_turn_before,
    empty AND (failed OR coalesce(first_turn_with_args < turn, false)) AS emptied
FROM judged
SEMI JOIN candidates USING (scope_key, turn)
LEFT JOIN key_sightings USING (scope_key, call_key, turn)
LEFT JOIN first_arguments USING (scope_key, tool);
