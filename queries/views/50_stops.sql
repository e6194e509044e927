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

-- Sorting is dear, so all that comes before a run's first stop is added up into one row, with no start.
beginnings AS (
    SELECT
        run_key,
        CASE WHEN start_ns >= first_ns THEN start_ns END AS call_ns,
        CASE WHEN start_ns >= first_ns AND role = 'tool' THEN span_id END AS span_id,
        min(CASE WHEN origin = 'import' THEN span_id ELSE seq END) AS place,
        count(CASE WHEN role = 'tool' THEN 1 END) AS calls,
        CAST(sum(input_tokens) AS BIGINT) AS input_tokens,
        CAST(sum(output_tokens) AS BIGINT) AS output_tokens
    FROM members JOIN bounds USING (run_key)
    WHERE role IN ('tool', 'model') AND start_ns <= last_ns
    GROUP BY 1, 2, 3
),

running AS (
    SELECT
        run_key, call_ns, span_id,
        CAST(sum(calls) OVER so_far AS BIGINT) AS stop_call,
        CAST(coalesce(sum(input_tokens) OVER so_far, 0) AS BIGINT) AS input_before,
        CAST(coalesce(sum(output_tokens) OVER so_far, 0) AS BIGINT) AS output_before
    FROM beginnings
    WINDOW so_far AS (
        PARTITION BY run_key ORDER BY call_ns NULLS FIRST, span_id IS NOT NULL, place, span_id ROWS UNBOUNDED PRECEDING
    )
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
    stop_call,
    CAST(calls - stop_call AS BIGINT) AS calls_after,
    CAST(input_tokens - input_before AS BIGINT) AS input_tokens_after,
    CAST(output_tokens - output_before AS BIGINT) AS output_tokens_after,
    CASE WHEN end_ns >= 86400000000000 THEN (run_end_ns - end_ns) / 1e9 END AS seconds_after
FROM stop_calls
JOIN running USING (run_key, call_ns, span_id)
JOIN wholes USING (run_key);
