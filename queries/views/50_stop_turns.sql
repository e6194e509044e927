-- One row per turn at which some threshold would first stop an agent of a run.
-- It is the stop for every max_stalls from from_stalls to to_stalls. An expired wait stops at all of them.
CREATE OR REPLACE TEMP VIEW stop_turns AS
WITH levels AS (
    SELECT
        run_key, agent, scope_key, turn, end_ns, max_stalls, reason,
        CASE WHEN expired THEN 2147483647 ELSE stalls END AS to_stalls
    FROM verdicts
    WHERE reason IS NOT NULL
)

SELECT
    *,
    1 + coalesce(max(to_stalls) OVER (
        PARTITION BY run_key, agent ORDER BY end_ns, turn, scope_key ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ), 0) AS from_stalls
FROM levels
QUALIFY from_stalls <= to_stalls;

-- One row per run that stalled: the turn that its own thresholds stop first, and the tool of that turn's last call.
CREATE OR REPLACE TEMP TABLE first_stalls AS
WITH last_calls AS (
    SELECT stalled.run_key, stalled.agent, stalled.reason, tool, start_ns, place, span_id
    FROM candidate_steps
    JOIN (SELECT * FROM stop_turns WHERE max_stalls BETWEEN from_stalls AND to_stalls) AS stalled USING (scope_key, turn)
    QUALIFY row_number() OVER (PARTITION BY scope_key, turn ORDER BY start_ns DESC, place DESC, span_id DESC) = 1
)

SELECT run_key, agent, reason, tool FROM last_calls
QUALIFY row_number() OVER (PARTITION BY run_key ORDER BY start_ns, place, span_id) = 1;
