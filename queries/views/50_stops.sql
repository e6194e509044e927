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

remainders AS (
    SELECT
        scope_key, turn, role, tool, call_fp,
        count(CASE WHEN role = 'tool' THEN 1 END) OVER so_far AS calls_so_far,
        count(CASE WHEN role = 'tool' THEN 1 END) OVER whole AS calls,
        coalesce(sum(input_tokens) OVER whole, 0) - coalesce(sum(input_tokens) OVER so_far, 0) AS input_tokens_after,
        coalesce(sum(output_tokens) OVER whole, 0) - coalesce(sum(output_tokens) OVER so_far, 0) AS output_tokens_after,
        max(end_ns) OVER whole AS run_end_ns
    FROM members SEMI JOIN records USING (run_key)
    WHERE role IN ('tool', 'model')
    WINDOW
        -- An imported call's id is its place in the file, which settles calls that share a time.
        so_far AS (
            PARTITION BY run_key ORDER BY start_ns, role, CASE WHEN origin = 'import' THEN span_id ELSE seq END, span_id
            ROWS UNBOUNDED PRECEDING
        ),
        whole AS (PARTITION BY run_key)
)

SELECT
    run_key, agent, scope_key, turn, from_stalls, to_stalls, max_stalls, reason, tool, call_fp,
    calls_so_far AS stop_call,
    calls - calls_so_far AS calls_after,
    CAST(input_tokens_after AS BIGINT) AS input_tokens_after,
    CAST(output_tokens_after AS BIGINT) AS output_tokens_after,
    CASE WHEN end_ns >= 86400000000000 THEN (run_end_ns - end_ns) / 1e9 END AS seconds_after
FROM records JOIN remainders USING (scope_key, turn)
WHERE role = 'tool'
QUALIFY row_number() OVER (PARTITION BY scope_key, turn ORDER BY calls_so_far DESC) = 1;
