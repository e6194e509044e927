-- One row per unstamped call, with the number of its turn. A call that left no span is taken from a model's span.
CREATE OR REPLACE TEMP TABLE placed_calls AS
-- Sorting is dear, so each step that sorts takes only the traces or scopes that need it.
WITH lacking_spans AS (
    SELECT DISTINCT trace_key, true AS may_lack_spans FROM sightings
    ANTI JOIN (SELECT trace_key, call_id FROM sightings WHERE role = 'tool' AND recovered IS NULL) AS with_spans
        USING (trace_key, call_id)
    WHERE recovered = 'reply'
),

timeline AS (
    SELECT
        node, trace_key, scope, has_agent, NOT has_agent AND scope = run AS in_plain_root,
        role, recovered, tool, kind, call_id, library_key, turn_hint, step, step_error,
        start_ns, end_ns,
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
marked AS NOT MATERIALIZED (
    SELECT *, coalesce(turn_hint, step, nullif(models_before, 0)) AS turn_mark
    FROM timeline
    WHERE role = 'tool' AND recovered IS NULL
),

overlapping AS (
    SELECT
        scope, node, start_ns, end_ns,
        coalesce(start_ns < max(end_ns) OVER (
            PARTITION BY scope ORDER BY start_ns, end_ns, node ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ), false) AS joins_previous
    FROM marked SEMI JOIN (SELECT DISTINCT scope FROM marked WHERE turn_mark IS NULL) AS unmarked USING (scope)
),

overlap_numbers AS (
    SELECT
        node, start_ns,
        count(CASE WHEN NOT joins_previous THEN 1 END) OVER (
            PARTITION BY scope ORDER BY start_ns, end_ns, node ROWS UNBOUNDED PRECEDING
        ) AS overlap
    FROM overlapping
),

spanned AS (
    SELECT
        node, trace_key, scope, in_plain_root, models_before, tool, kind, call_id, step, start_ns, end_ns,
        coalesce(turn_mark, -overlap) AS turn_id
    FROM marked LEFT JOIN overlap_numbers USING (node, start_ns)
),

replies AS (
    SELECT * FROM timeline
    -- Before the scope's first model call, the conversation is an earlier run's.
    WHERE recovered = 'reply' AND models_before > 0
    -- A retried model call tells of the same calls again, and so does a second instrumentation.
    QUALIFY call_id IS NULL OR (
        row_number() OVER (PARTITION BY scope, call_id ORDER BY start_ns, library_key, node) = 1
        AND library_key = min(library_key) OVER (PARTITION BY trace_key, call_id, tool)
    )
),

lacking_calls AS (
    SELECT * FROM spanned SEMI JOIN lacking_spans USING (trace_key)
),

-- Spans that no reply's id accounts for may still be the same calls, under other ids or none.
unmatched AS (
    SELECT * FROM lacking_calls ANTI JOIN replies USING (trace_key, call_id)
),

recovered_replies AS (
    SELECT
        node, scope, in_plain_root, models_before, kind, start_ns, end_ns, trace_key, call_id,
        coalesce(shared_turn, models_before) AS turn_id
    FROM replies
    ANTI JOIN lacking_calls USING (trace_key, call_id)
    ANTI JOIN unmatched USING (scope, models_before, tool)
    ANTI JOIN (SELECT trace_key, tool FROM unmatched WHERE call_id IS NULL) AS without_ids USING (trace_key, tool)
    LEFT JOIN (SELECT DISTINCT trace_key, true AS has_spans FROM lacking_calls) AS traces USING (trace_key)
    LEFT JOIN (
        SELECT scope, models_before, max(turn_id) AS shared_turn FROM lacking_calls GROUP BY scope, models_before
    ) AS turns_at USING (scope, models_before)
    -- A model client's own spans may stand outside the agent whose calls they show.
    WHERE has_agent OR has_spans IS NULL OR shared_turn IS NOT NULL
),

recovered_requests AS (
    SELECT node, scope, in_plain_root, models_before, kind, start_ns, end_ns, step AS turn_id
    FROM timeline
    ANTI JOIN spanned USING (step, tool)
    ANTI JOIN recovered_replies USING (trace_key, call_id)
    WHERE recovered = 'request'
),

all_calls AS (
    SELECT node, scope, in_plain_root, models_before, kind, start_ns, end_ns, turn_id FROM spanned
    UNION ALL
    SELECT node, scope, in_plain_root, models_before, kind, start_ns, end_ns, turn_id FROM recovered_replies
    UNION ALL
    SELECT node, scope, in_plain_root, models_before, kind, start_ns, end_ns, turn_id FROM recovered_requests
),

-- Under a root that is no agent, a model call that led to no tool call was an answer. What follows is a new scope.
in_plain_roots AS (
    SELECT
        scope, models_before, start_ns, node,
        in_plain_root AND models_before > 1 + lag(models_before) OVER (
            PARTITION BY scope ORDER BY models_before, start_ns, node
        ) AS after_answer
    FROM all_calls SEMI JOIN (SELECT DISTINCT scope FROM all_calls WHERE in_plain_root) AS plain_roots USING (scope)
),

answer_counts AS (
    SELECT
        node, start_ns,
        count(CASE WHEN after_answer THEN 1 END) OVER (
            PARTITION BY scope ORDER BY models_before, start_ns, node ROWS UNBOUNDED PRECEDING
        ) AS answers_before
    FROM in_plain_roots
),

turn_times AS (
    SELECT scope, turn_id, min(start_ns) AS turn_start_ns, min(end_ns) AS turn_end_ns FROM all_calls GROUP BY 1, 2
),

timed AS (
    SELECT
        node, turn_id, turn_start_ns, turn_end_ns,
        xor(scope, 4294967296 * coalesce(answers_before, 0)) AS call_scope,
        coalesce(kind <> 'ignore', true) AS counted
    FROM all_calls
    JOIN turn_times USING (scope, turn_id)
    LEFT JOIN answer_counts USING (node, start_ns)
)

SELECT
    node AS call_node,
    call_scope,
    CASE WHEN counted THEN dense_rank() OVER (
        PARTITION BY call_scope, counted ORDER BY turn_start_ns, turn_end_ns, turn_id
    ) END AS placed_turn
FROM timed;
