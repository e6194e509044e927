-- One row per run, with all that its own spans tell. Outcomes that came later are added in runs.
CREATE OR REPLACE TEMP TABLE run_facts AS
WITH totals AS (
    SELECT
        run_key,
        min(trace_key) AS trace_key,
        min(start_ns) AS start_ns,
        max(end_ns) AS end_ns,
        CAST(sum(CASE WHEN role = 'tool' THEN spans ELSE 0 END) AS BIGINT) AS calls,
        CAST(sum(CASE WHEN role = 'tool' THEN blind ELSE 0 END) AS BIGINT) AS blind_calls,
        CAST(sum(CASE WHEN role <> 'agent' THEN input_tokens END) AS BIGINT) AS input_tokens,
        CAST(sum(CASE WHEN role <> 'agent' THEN output_tokens END) AS BIGINT) AS output_tokens,
        min(service) AS service,
        min(version) AS version,
        min_by(agent, CASE WHEN agent IS NOT NULL THEN start_ns END) AS agent,
        min_by(model, CASE WHEN model IS NOT NULL THEN start_ns END) AS model,
        min(max_stalls) AS max_stalls,
        min(nudge_at) AS nudge_at,
        coalesce(bool_or(haltable), false) AS haltable,
        coalesce(bool_or(halted), false) AS halted,
        coalesce(bool_or(origin IN ('guard', 'adapter', 'processor')), false) AS live
    FROM scope_totals
    GROUP BY run_key
),

top_spans AS NOT MATERIALIZED (
    SELECT * FROM members WHERE role = 'agent' AND scope_key = run_key
),

-- Of several, the first counts. Only their places are sorted, which costs a third of sorting their rows.
later_spans AS (
    SELECT run_key, start_ns, span_id FROM top_spans
    QUALIFY row_number() OVER (PARTITION BY run_key ORDER BY start_ns, span_id) > 1
),

own_spans AS (
    SELECT * FROM top_spans ANTI JOIN later_spans USING (run_key, start_ns, span_id)
),

-- Where a run's own span is missing or has no id, a sub-agent's or a verdict's may tell.
other_ids AS (
    SELECT run_key, min(run_id) AS run_id
    FROM members
    WHERE role IN ('agent', 'verdict') AND run_id IS NOT NULL
    GROUP BY run_key
),

-- Where it is missing, any span of the trace has the trace's id.
headless AS (
    SELECT trace_key FROM scope_totals
    GROUP BY trace_key, run_key
    HAVING NOT bool_or(role = 'agent' AND coalesce(scope_key = run_key, false))
),

trace_ids AS (
    SELECT trace_key, min(trace_id) AS trace_id
    FROM stored_spans SEMI JOIN headless USING (trace_key)
    GROUP BY trace_key
),

live_stalls AS (
    SELECT run_key, min_by(reason, start_ns) AS reason FROM members WHERE role = 'verdict' GROUP BY run_key
),

peaks AS (
    SELECT run_key, max(stalls) AS peak_stalls FROM verdicts GROUP BY run_key
),

first_stops AS (
    SELECT * FROM stops
    WHERE max_stalls BETWEEN from_stalls AND to_stalls
    QUALIFY row_number() OVER (PARTITION BY run_key ORDER BY stop_call) = 1
),

-- An application may record the outcome on a span of its own, such as the request's, around the agent's.
trace_outcomes AS (
    SELECT trace_key, max_by(outcome, start_ns + duration_ns) AS outcome
    FROM spans
    WHERE outcome IS NOT NULL AND role = 'other'
    GROUP BY trace_key
)

SELECT
    totals.run_key,
    totals.trace_key,
    coalesce(own.trace_id, trace_ids.trace_id) AS trace_id,
    coalesce(own.run_id, other_ids.run_id, own.trace_id, trace_ids.trace_id) AS run_id,
    coalesce(own.service, totals.service) AS service,
    coalesce(own.version, totals.version) AS version,
    coalesce(own.agent, totals.agent) AS agent,
    coalesce(own.model, totals.model) AS model,
    own.labels,
    totals.start_ns,
    totals.end_ns,
    totals.calls,
    totals.blind_calls,
    coalesce(totals.input_tokens, own.input_tokens) AS input_tokens,
    coalesce(totals.output_tokens, own.output_tokens) AS output_tokens,
    coalesce(peaks.peak_stalls, 0) AS peak_stalls,
    own.reason,
    first_stops.reason AS stall_reason,
    first_stops.stop_call,
    first_stops.agent AS stall_agent,
    first_stops.tool AS stall_tool,
    first_stops.call_fp AS stall_call_fp,
    first_stops.calls_after,
    first_stops.input_tokens_after,
    first_stops.output_tokens_after,
    first_stops.seconds_after,
    coalesce(own.outcome, trace_outcomes.outcome) AS outcome,
    coalesce(own.max_stalls, totals.max_stalls) AS max_stalls,
    totals.nudge_at,
    totals.haltable,
    totals.halted,
    totals.live,
    live_stalls.reason AS live_stall_reason,
    own.run_key IS NOT NULL AND doubted.run_key IS NULL AS complete
FROM totals
LEFT JOIN own_spans AS own ON own.run_key = totals.run_key
LEFT JOIN other_ids ON other_ids.run_key = totals.run_key
LEFT JOIN trace_ids ON trace_ids.trace_key = totals.trace_key
LEFT JOIN live_stalls ON live_stalls.run_key = totals.run_key
LEFT JOIN peaks ON peaks.run_key = totals.run_key
LEFT JOIN first_stops ON first_stops.run_key = totals.run_key
LEFT JOIN trace_outcomes ON trace_outcomes.trace_key = totals.trace_key
LEFT JOIN (SELECT DISTINCT run_key FROM doubtful_turns) AS doubted ON doubted.run_key = totals.run_key;
