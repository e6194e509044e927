-- One row per time that a seeded program, which repeats its ids, began a loose trace anew.
CREATE OR REPLACE TEMP TABLE repeated_roots AS
WITH roots AS (
    SELECT trace_key, span_id, start_ns FROM spans SEMI JOIN loose_traces USING (trace_key) WHERE parent_id IS NULL
),

repeated AS (
    SELECT trace_key, span_id FROM roots GROUP BY trace_key, span_id HAVING count(*) > 1
)

SELECT
    trace_key,
    start_ns AS from_ns,
    lead(start_ns, 1, 9223372036854775807) OVER (PARTITION BY trace_key ORDER BY start_ns) AS until_ns
FROM roots SEMI JOIN (SELECT trace_key FROM repeated) AS reseeded USING (trace_key)
QUALIFY count(*) OVER (PARTITION BY trace_key, span_id) > 1;

-- One row per span of a loose trace, with keys for itself and its parent that hold across traces.
CREATE OR REPLACE TEMP VIEW nodes AS
WITH rooted AS (
    SELECT spans.*, xor(spans.trace_key, coalesce(from_ns, 0)) AS tree
    FROM spans
    SEMI JOIN loose_traces ON loose_traces.trace_key = spans.trace_key
    LEFT JOIN repeated_roots
        ON repeated_roots.trace_key = spans.trace_key AND start_ns >= from_ns AND start_ns < until_ns
)

SELECT *, xor(tree, span_id) AS node, xor(tree, parent_id) AS parent, start_ns + duration_ns AS end_ns FROM rooted;

-- One row per unstamped call, model call and agent, with only what it takes to place it.
CREATE OR REPLACE TEMP TABLE unplaced AS
SELECT
    trace_key, span_id, start_ns, end_ns, node, parent, role, tool, kind, call_id, recovered, library_key,
    scope_hint, turn_hint, input_tokens, output_tokens
FROM nodes
WHERE origin IS NULL AND role IN ('tool', 'model', 'agent');

-- One row per span that may be an ancestor of those. Were an id there twice, each level would double the ancestry.
CREATE OR REPLACE TEMP TABLE forebears AS
SELECT node, parent, role, origin, run_key, agent, tool, input_tokens, answer, max_stalls, window_turns
FROM nodes
SEMI JOIN (
    SELECT DISTINCT parent AS node FROM nodes
    SEMI JOIN (SELECT DISTINCT trace_key FROM unplaced) AS traces USING (trace_key)
) AS parents USING (node)
QUALIFY row_number() OVER (PARTITION BY node ORDER BY start_ns) = 1;

-- One row per parent of an unplaced span, with what its ancestors say, up to 32 levels.
CREATE OR REPLACE TEMP TABLE lineage AS
WITH RECURSIVE ancestry AS (
    SELECT node AS first_node, 1 AS depth, node, parent, origin, role FROM forebears
    SEMI JOIN (SELECT DISTINCT parent AS node FROM unplaced) AS parents USING (node)
    UNION ALL
    SELECT ancestry.first_node, ancestry.depth + 1, forebears.node, forebears.parent, forebears.origin, forebears.role
    FROM ancestry JOIN forebears ON forebears.node = ancestry.parent
    WHERE ancestry.depth < 32 AND ancestry.origin IS NULL
),

-- The nearest agent or tool holds the scope: a tool with calls inside it is a sub-agent.
holders AS (
    SELECT first_node, coalesce(min(CASE WHEN role IN ('agent', 'tool') THEN depth END), 33) AS holder_depth
    FROM ancestry
    GROUP BY first_node
),

described AS (
    SELECT first_node, depth, holder_depth, forebears.*
    FROM (SELECT first_node, depth, node AS ancestor FROM ancestry) AS levels
    JOIN forebears ON forebears.node = ancestor
    JOIN holders USING (first_node)
)

SELECT
    first_node AS parent,
    max(CASE WHEN depth = holder_depth THEN node END) AS holder,
    max(CASE WHEN depth = holder_depth THEN tool END) AS holder_tool,
    min_by(node, CASE WHEN role = 'step' AND depth < holder_depth THEN depth END) AS step,
    max(CASE WHEN role = 'step' AND depth < holder_depth THEN answer END) AS step_error,
    bool_or(role = 'model' AND depth < holder_depth) AS in_model,
    bool_or(role = 'model' AND depth < holder_depth AND input_tokens IS NOT NULL) AS in_counted_model,
    min_by(agent, CASE WHEN role = 'agent' AND agent IS NOT NULL THEN depth END) AS holder_agent,
    min_by(max_stalls, CASE WHEN role = 'agent' AND agent IS NOT NULL THEN depth END) AS holder_max_stalls,
    min_by(window_turns, CASE WHEN role = 'agent' AND agent IS NOT NULL THEN depth END) AS holder_window,
    coalesce(max(run_key), max_by(node, CASE WHEN role = 'agent' THEN depth END)) AS agent_run,
    -- A parent that is missing is most often the agent's span, which ends last.
    max_by(coalesce(parent, node), depth) AS root
FROM described
GROUP BY first_node;
