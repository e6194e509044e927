-- Placing a span by its ancestry is dear. Where a run was judged live, most unstamped spans count for nothing, or are
-- model calls close under a stamped agent. This finds the traces that have any others.

-- One row per scope of an adapter. While it is at work, it alone counts the calls and tokens of its trace.
CREATE OR REPLACE TEMP TABLE adapters AS
SELECT trace_key, min(start_ns) AS start_ns, max(start_ns + duration_ns) AS end_ns
FROM spans
WHERE origin = 'adapter'
GROUP BY trace_key, scope_key;

-- One row per trace and sort of unstamped span outside those times, and for model calls per parent.
CREATE OR REPLACE TEMP TABLE loose_groups AS
SELECT
    own.trace_key, role,
    recovered IS NOT NULL AS recovered,
    CASE WHEN role = 'model' THEN parent_id END AS parent_id,
    max(own.start_ns) AS last_start_ns,
    min(library_key) AS first_library,
    max(library_key) AS last_library
FROM spans AS own
ANTI JOIN adapters ON adapters.trace_key = own.trace_key AND own.start_ns BETWEEN adapters.start_ns AND adapters.end_ns
WHERE origin IS NULL AND role IN ('tool', 'model', 'agent')
GROUP BY 1, 2, 3, 4;

-- One row per parent of those model calls, with the stamped agent that it is or lies right under.
-- A parent whose id was used again has several.
CREATE OR REPLACE TEMP TABLE model_parents AS
WITH parents AS NOT MATERIALIZED (
    SELECT trace_key, parent_id FROM loose_groups WHERE role = 'model'
),

agents AS MATERIALIZED (
    SELECT trace_key, span_id AS holder_id, run_key, agent, max_stalls, window_turns
    FROM spans SEMI JOIN parents USING (trace_key)
    WHERE origin IS NOT NULL AND role = 'agent'
),

near AS (
    SELECT holder_id AS parent_id, * FROM agents
    UNION ALL
    SELECT span_id, agents.*
    FROM spans JOIN agents ON agents.trace_key = spans.trace_key AND holder_id = spans.parent_id
    WHERE origin IS NULL AND role IN ('step', 'other')
)

SELECT parents.*, holder_id, run_key, agent, max_stalls, window_turns
FROM near RIGHT JOIN parents ON parents.trace_key = near.trace_key AND parents.parent_id = near.parent_id;

-- One row per trace that needs placing.
CREATE OR REPLACE TEMP TABLE loose_traces AS
WITH loose AS MATERIALIZED (
    SELECT
        trace_key,
        bool_or(role = 'tool' AND NOT recovered) AS has_calls,
        bool_or(recovered) AS has_recovered,
        max(CASE WHEN role = 'agent' THEN last_start_ns END) AS last_agent_ns,
        count(CASE WHEN role = 'model' THEN 1 END) AS parents,
        min(CASE WHEN role = 'model' THEN first_library END) < max(CASE WHEN role = 'model' THEN last_library END)
            AS has_rivals
    FROM loose_groups
    GROUP BY trace_key
),

stamped AS (
    SELECT
        trace_key, min(start_ns) AS first_ns, bool_or(role = 'tool') AS is_judged, bool_or(role = 'agent') AS is_guarded
    FROM spans
    SEMI JOIN (SELECT * FROM loose WHERE has_recovered OR last_agent_ns IS NOT NULL) AS asked USING (trace_key)
    WHERE origin IS NOT NULL
    GROUP BY trace_key
),

found AS (
    SELECT trace_key, count(*) AS places, count(run_key) AS agents FROM model_parents GROUP BY trace_key
)

SELECT trace_key FROM loose
LEFT JOIN stamped USING (trace_key)
LEFT JOIN found USING (trace_key)
LEFT JOIN (SELECT DISTINCT trace_key, true AS has_adapter FROM adapters) AS adapted USING (trace_key)
WHERE has_calls
    OR (has_recovered AND NOT coalesce(is_judged, false))
    -- An agent that began before every stamped span lies under none, and the stamped one stands in for it.
    OR (last_agent_ns IS NOT NULL AND NOT coalesce(is_guarded AND last_agent_ns < first_ns, false))
    OR (parents > 0 AND (places > parents OR agents < parents OR has_rivals OR has_adapter));
