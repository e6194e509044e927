-- One row per tool call. "call" counts from 1 over the whole run; "turn" counts within a scope.
CREATE OR REPLACE TEMP VIEW calls AS
SELECT
    run_facts.run_id, members.trace_id,
    lpad(lower(hex(span_id)), 16, '0') AS span_id,
    run_key, scope_key, turn,
    row_number() OVER (
        PARTITION BY run_key
        ORDER BY members.start_ns, CASE WHEN origin = 'import' THEN members.span_id ELSE seq END, members.span_id
    ) AS call,
    members.agent, tool, kind,
    CASE WHEN members.start_ns >= 86400000000000 THEN make_timestamp(members.start_ns // 1000) END AS started_at,
    CASE WHEN members.start_ns >= 86400000000000 THEN (members.end_ns - members.start_ns) / 1e9 END AS seconds,
    call_fp, state_fp, result_fp, wrote, failed, evidence, empty, pending, sleeps, args_preview, result_preview
FROM members JOIN run_facts USING (run_key)
WHERE role = 'tool';
