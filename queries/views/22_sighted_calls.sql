-- One row per unstamped call, with how many model calls came before it in its scope. One that has a span has a turn_id.
-- Sorting is dear, so each step that sorts, here and in the next files, takes only the traces or scopes that need it.
CREATE OR REPLACE TEMP TABLE sighted_calls AS
WITH lacking_spans AS (
    SELECT DISTINCT trace_key, true AS may_lack_spans FROM sightings
    ANTI JOIN (SELECT trace_key, call_id FROM sightings WHERE role = 'tool' AND recovered IS NULL) AS with_spans
        USING (trace_key, call_id)
    WHERE recovered = 'reply'
),

counted AS (
    SELECT
        node, trace_key, scope, has_agent, NOT has_agent AND scope = run AS in_plain_root,
        role, recovered, tool, kind, call_id, library_key, turn_hint, step, start_ns, end_ns,
        count(CASE WHEN role = 'model' THEN 1 END) OVER (
            PARTITION BY scope ORDER BY start_ns, role = 'tool' ROWS UNBOUNDED PRECEDING
        ) AS models_before
    FROM sightings
    SEMI JOIN (SELECT DISTINCT scope FROM sightings WHERE role = 'tool') AS with_calls USING (scope)
    LEFT JOIN lacking_spans USING (trace_key)
    WHERE CASE
        WHEN recovered = 'reply' THEN may_lack_spans
        WHEN recovered = 'request' THEN step_error IS NOT NULL
        ELSE role = 'tool' OR (role = 'model' AND NOT coalesce(in_model, false))
    END
),

-- A turn is told by the framework's hint, else by a step's span, else by the model call before, else by overlap.
marked AS MATERIALIZED (
    SELECT *, coalesce(turn_hint, step, nullif(models_before, 0)) AS turn_mark FROM counted WHERE role = 'tool'
),

overlapping AS (
    SELECT
        scope, node, start_ns, end_ns,
        coalesce(start_ns < max(end_ns) OVER (
            PARTITION BY scope ORDER BY start_ns, end_ns, node ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ), false) AS joins_previous
    FROM marked
    SEMI JOIN (SELECT DISTINCT scope FROM marked WHERE recovered IS NULL AND turn_mark IS NULL) AS unmarked
        USING (scope)
    WHERE recovered IS NULL
),

overlap_numbers AS (
    SELECT
        node, start_ns,
        count(CASE WHEN NOT joins_previous THEN 1 END) OVER (
            PARTITION BY scope ORDER BY start_ns, end_ns, node ROWS UNBOUNDED PRECEDING
        ) AS overlap
    FROM overlapping
)

SELECT
    node, trace_key, scope, has_agent, in_plain_root, models_before,
    recovered, tool, kind, call_id, library_key, step, start_ns, end_ns,
    CASE WHEN recovered IS NULL THEN coalesce(turn_mark, -overlap) END AS turn_id
FROM marked LEFT JOIN overlap_numbers USING (node, start_ns);
