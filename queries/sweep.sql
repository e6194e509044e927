-- One row per threshold: the runs that it would have stopped, the successful ones among them, and what it saves.
-- Runs nudged at different points are kept apart. `otel-stall tune` adds the bound, groups and a recommendation.
WITH evidence AS (
    SELECT run_key, nudge_at, coalesce(outcome = 'success', false) AS success FROM trials WHERE left_out IS NULL
),

totals AS (
    SELECT nudge_at, count(*) AS runs, count(CASE WHEN success THEN 1 END) AS successes
    FROM evidence
    GROUP BY nudge_at
),

priced AS (
    SELECT
        nudge_at, thresholds.max_stalls,
        count(*) AS stopped,
        count(CASE WHEN success THEN 1 END) AS false_stops,
        sum(CASE WHEN NOT success THEN calls_after END) AS calls_saved,
        sum(CASE WHEN NOT success THEN input_tokens_after + output_tokens_after END) AS tokens_saved,
        sum(CASE WHEN NOT success THEN seconds_after END) AS seconds_saved
    FROM evidence
    JOIN run_stops ON run_stops.run_key = evidence.run_key
    JOIN thresholds ON thresholds.max_stalls BETWEEN from_stalls AND to_stalls
    GROUP BY nudge_at, thresholds.max_stalls
)

SELECT
    totals.nudge_at, thresholds.max_stalls, runs, successes,
    coalesce(stopped, 0) AS stopped,
    coalesce(false_stops, 0) AS false_stops,
    CAST(coalesce(calls_saved, 0) AS BIGINT) AS calls_saved,
    CAST(coalesce(tokens_saved, 0) AS BIGINT) AS tokens_saved,
    coalesce(seconds_saved, 0) AS seconds_saved
FROM totals
CROSS JOIN thresholds
LEFT JOIN priced ON priced.nudge_at IS NOT DISTINCT FROM totals.nudge_at AND priced.max_stalls = thresholds.max_stalls
ORDER BY totals.nudge_at NULLS FIRST, thresholds.max_stalls;
