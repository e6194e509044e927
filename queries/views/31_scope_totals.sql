-- One row per scope and sort of span in it, with sums. What is asked of whole scopes and runs starts from here.
CREATE OR REPLACE TEMP TABLE scope_totals AS
SELECT
    trace_key, run_key, scope_key, role, origin, service, version, agent, model,
    count(*) AS spans,
    count(CASE WHEN turn IS NOT NULL AND evidence = 'none' AND NOT only_sleeps THEN 1 END) AS blind,
    count(seq) AS numbered,
    max(seq) AS last_seq,
    max(turn) AS last_turn,
    min(start_ns) AS start_ns,
    max(end_ns) AS end_ns,
    CAST(sum(input_tokens) AS BIGINT) AS input_tokens,
    CAST(sum(output_tokens) AS BIGINT) AS output_tokens,
    min(max_stalls) AS max_stalls,
    min(nudge_at) AS nudge_at,
    bool_or(haltable) AS haltable,
    bool_or(halted) AS halted
FROM members
GROUP BY trace_key, run_key, scope_key, role, origin, service, version, agent, model;
