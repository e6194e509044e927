-- One row per span that came with the stamps of its run.
CREATE OR REPLACE TEMP VIEW stamped_members AS
SELECT
    trace_id, trace_key, span_id, start_ns, start_ns + duration_ns AS end_ns, role, service, version,
    origin, run_key, scope_key, turn, seq, run_id, agent, model, labels, input_tokens, output_tokens,
    reason, halted, outcome, max_stalls, window_turns, nudge_at, haltable,
    tool, kind, call_fp, state_fp, result_fp, wrote, failed, evidence, call_key, answer,
    empty, pending, sleeps, only_sleeps, max_polls, pending_timeout_s, args_preview, result_preview
FROM spans
WHERE origin IS NOT NULL AND run_key IS NOT NULL;

-- One row per span that belongs to a run: its calls, model calls, agents and verdicts.
CREATE OR REPLACE TEMP VIEW members AS
SELECT * FROM stamped_members
UNION ALL
SELECT * FROM placed;

-- One row per call that the rule counts, which leaves out tools of kind "ignore".
CREATE OR REPLACE TEMP VIEW steps AS
SELECT * FROM members WHERE role = 'tool' AND turn IS NOT NULL;
