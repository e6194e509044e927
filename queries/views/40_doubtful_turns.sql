-- One row per turn that cannot be judged, because a span in or beside it is missing. The rule takes it for fresh.
-- A live scope numbers its calls and turns. Its own span, and a verdict's, carry the numbers that would have come next.
CREATE OR REPLACE TEMP TABLE doubtful_turns AS
WITH numbered AS NOT MATERIALIZED (
    SELECT run_key, scope_key, turn, live_seq AS seq, is_call FROM outline WHERE live_seq IS NOT NULL
),

numbering AS (
    SELECT
        scope_key,
        count(CASE WHEN is_call THEN 1 END) AS calls,
        coalesce(max(CASE WHEN is_call THEN seq END), 0) AS last_call_seq,
        max(seq) AS last_seq
    FROM numbered
    GROUP BY scope_key
),

gapped_scopes AS (
    SELECT scope_key, last_call_seq FROM numbering WHERE last_seq <> calls + 1 OR last_seq = last_call_seq
),

neighbours AS (
    SELECT
        run_key, scope_key, turn, is_call,
        lag(turn, 1, 0) OVER in_order AS turn_before,
        seq - lag(seq, 1, 0) OVER in_order - 1 AS calls_lost,
        lead(seq) OVER in_order IS NULL AS is_last
    FROM numbered JOIN gapped_scopes USING (scope_key)
    WHERE is_call OR seq > last_call_seq
    WINDOW in_order AS (PARTITION BY scope_key ORDER BY seq)
),

-- More calls were lost than whole turns: some may have belonged to the turn on either side.
cut AS (
    SELECT * FROM neighbours WHERE calls_lost > greatest(turn - turn_before - 1, 0)
)

SELECT run_key, scope_key, turn FROM neighbours WHERE calls_lost > 0 OR (is_last AND is_call)
UNION
SELECT run_key, scope_key, turn_before FROM cut
UNION
-- The lost call may have been a sleep, which would make the next turn a waiting one.
SELECT run_key, scope_key, turn + 1 FROM cut;
