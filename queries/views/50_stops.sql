-- One row per turn at which some threshold would first stop an agent of a run, with what came after it.
-- It is the stop for every max_stalls from from_stalls to to_stalls. An expired wait stops at all of them.
CREATE OR REPLACE TEMP TABLE stops AS
WITH levels AS (
    SELECT *, CASE WHEN expired THEN 2147483647 ELSE stalls END AS to_stalls
    FROM verdicts
    WHERE reason IS NOT NULL
),

records AS (
    SELECT
        *,
        1 + coalesce(max(to_stalls) OVER (
            PARTITION BY run_key, agent ORDER BY end_ns, turn, scope_key
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ), 0) AS from_stalls
    FROM levels
    QUALIFY from_stalls <= to_stalls
),

stop_calls AS (
    SELECT
        records.*, last_call.tool, last_call.call_fp, last_call.start_ns AS call_ns, last_call.span_id
    FROM records JOIN candidate_steps AS last_call USING (scope_key, turn)
    QUALIFY row_number() OVER (
        PARTITION BY scope_key, turn ORDER BY last_call.start_ns DESC, last_call.place DESC, last_call.span_id DESC
    ) = 1
),

bounds AS (
    SELECT run_key, min(call_ns) AS first_ns, max(call_ns) AS last_ns FROM stop_calls GROUP BY run_key
),

beginnings AS (
    SELECT
        run_key, scope_key, span_id, start_ns, role = 'tool' AS is_call, input_tokens, output_tokens,
        CASE WHEN origin = 'import' THEN span_id ELSE seq END AS place,
        start_ns < first_ns AS is_early
    FROM members JOIN bounds USING (run_key)
    WHERE role IN ('tool', 'model') AND start_ns <= last_ns
),

-- Sorting is dear, so what comes before a run's first stop is only added up.
early AS (
    SELECT
        run_key,
        count(CASE WHEN is_call THEN 1 END) AS early_calls,
        sum(input_tokens) AS early_input,
        sum(output_tokens) AS early_output
    FROM beginnings
    WHERE is_early
    GROUP BY run_key
),

running AS (
    SELECT
        scope_key, span_id, start_ns AS call_ns, is_call,
        count(CASE WHEN is_call THEN 1 END) OVER so_far AS later_calls,
        sum(input_tokens) OVER so_far AS later_input,
        sum(output_tokens) OVER so_far AS later_output
    FROM beginnings
    WHERE NOT is_early
    WINDOW so_far AS (PARTITION BY run_key ORDER BY start_ns, is_call, place, span_id ROWS UNBOUNDED PRECEDING)
),

wholes AS (
    SELECT
        run_key,
        sum(CASE WHEN role = 'tool' THEN spans END) AS calls,
        coalesce(sum(input_tokens), 0) AS input_tokens,
        coalesce(sum(output_tokens), 0) AS output_tokens,
        max(end_ns) AS run_end_ns
    FROM scope_totals
    WHERE role IN ('tool', 'model')
    GROUP BY run_key
)

SELECT
    run_key, agent, scope_key, turn, from_stalls, to_stalls, max_stalls, reason, tool, call_fp,
    coalesce(early_calls, 0) + later_calls AS stop_call,
    CAST(calls - coalesce(early_calls, 0) - later_calls AS BIGINT) AS calls_after,
    CAST(input_tokens - coalesce(early_input, 0) - coalesce(later_input, 0) AS BIGINT) AS input_tokens_after,
    CAST(output_tokens - coalesce(early_output, 0) - coalesce(later_output, 0) AS BIGINT) AS output_tokens_after,
    CASE WHEN end_ns >= 86400000000000 THEN (run_end_ns - end_ns) / 1e9 END AS seconds_after
FROM stop_calls
JOIN running USING (scope_key, span_id, call_ns)
JOIN wholes USING (run_key)
LEFT JOIN early USING (run_key)
WHERE is_call;
