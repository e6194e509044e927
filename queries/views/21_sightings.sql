-- One row per unstamped call, model call and agent, in its run and scope, without the calls that another span tells of.
-- otel_stall/live/ places live spans by the same steps.
CREATE OR REPLACE TEMP TABLE sightings AS
WITH stamped AS (
    SELECT trace_key, origin, role, scope_key, tool, start_ns, start_ns + duration_ns AS end_ns
    FROM spans SEMI JOIN (SELECT trace_key FROM unplaced WHERE role = 'tool') AS with_calls USING (trace_key)
    WHERE origin IS NOT NULL AND role = 'tool'
),

mixed AS (
    SELECT trace_key, role FROM unplaced GROUP BY trace_key, role HAVING min(library_key) < max(library_key)
),

rivals AS (
    SELECT trace_key, role, library_key, tool, call_id, input_tokens, output_tokens, start_ns, end_ns
    FROM unplaced SEMI JOIN mixed USING (trace_key, role)
    WHERE recovered IS NULL
),

located AS (
    SELECT
        own.*,
        lineage.step, lineage.step_error, lineage.in_model, lineage.in_counted_model,
        lineage.holder_agent, lineage.holder_max_stalls, lineage.holder_window, lineage.holder,
        lineage.agent_run IS NOT NULL OR own.role = 'agent' AS has_agent,
        coalesce(lineage.agent_run, CASE WHEN own.role = 'agent' THEN own.node END, lineage.root, own.parent, own.node)
            AS run
    FROM unplaced AS own
    LEFT JOIN lineage ON lineage.parent = own.parent
    ANTI JOIN adapters
        ON adapters.trace_key = own.trace_key AND own.start_ns BETWEEN adapters.start_ns AND adapters.end_ns
    -- A call that was judged live may have a second span, and needs no recovering.
    ANTI JOIN stamped
        ON stamped.trace_key = own.trace_key AND stamped.tool = own.tool
        AND stamped.start_ns <= own.end_ns AND stamped.end_ns >= own.start_ns
    ANTI JOIN (SELECT DISTINCT trace_key FROM stamped) AS judged
        ON judged.trace_key = CASE WHEN own.recovered IS NOT NULL THEN own.trace_key END
    -- Two instrumentations of one framework.
    ANTI JOIN rivals
        ON rivals.trace_key = own.trace_key AND rivals.call_id = own.call_id AND rivals.tool = own.tool
        AND rivals.library_key < own.library_key AND rivals.start_ns <= own.end_ns AND rivals.end_ns >= own.start_ns
    -- An MCP server's span, inside the agent's own.
    WHERE NOT coalesce(own.recovered IS NULL AND right(lineage.holder_tool, length(own.tool)) = own.tool, false)
),

recounted AS (
    SELECT DISTINCT own.node AS recounted_node
    FROM located AS own
    JOIN rivals
        ON rivals.trace_key = own.trace_key AND rivals.role = own.role
        AND rivals.input_tokens = own.input_tokens AND rivals.output_tokens = own.output_tokens
        AND rivals.library_key < own.library_key AND rivals.start_ns <= own.end_ns AND rivals.end_ns >= own.start_ns
    -- Of two that are nested, the outer one counts.
    ANTI JOIN (SELECT parent FROM located WHERE in_counted_model) AS outer_models ON outer_models.parent = own.node
    WHERE own.role = 'model'
)

SELECT
    located.*,
    CASE
        WHEN role = 'agent' THEN node
        WHEN scope_hint IS NOT NULL THEN xor(run, scope_hint)
        ELSE coalesce(holder, run)
    END AS scope,
    recounted_node IS NULL AND NOT coalesce(in_counted_model, false) AS counts_tokens
FROM located LEFT JOIN recounted ON recounted_node = node;
