-- One row per unstamped call, with the number of its turn. A call that left no span is taken from a model's span.
CREATE OR REPLACE TEMP TABLE placed_calls AS
WITH timeline AS (
    SELECT
        node, trace_key, scope, has_agent, NOT has_agent AND scope = run AS in_plain_root,
        role, recovered, tool, kind, call_id, library_key, turn_hint, step, step_error,
        start_ns, end_ns,
        count(CASE WHEN role = 'model' THEN 1 END) OVER (
            PARTITION BY scope ORDER BY start_ns, role ROWS UNBOUNDED PRECEDING
        ) AS models_before
    FROM sightings SEMI JOIN (SELECT scope FROM sightings WHERE role = 'tool') AS with_calls USING (scope)
    WHERE role = 'tool' OR (role = 'model' AND NOT coalesce(in_model, false))
),

overlapping AS (
    SELECT
        *,
        coalesce(start_ns < max(end_ns) OVER (
            PARTITION BY scope ORDER BY start_ns, end_ns, node ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ), false) AS joins_previous
    FROM timeline
    WHERE role = 'tool' AND recovered IS NULL
),

-- A turn is told by the framework's hint, else by a step's span, else by the model call before, else by overlap.
spanned AS (
    SELECT
        *,
        coalesce(turn_hint, step, nullif(models_before, 0), -count(CASE WHEN NOT joins_previous THEN 1 END) OVER (
            PARTITION BY scope ORDER BY start_ns, end_ns, node ROWS UNBOUNDED PRECEDING
        )) AS turn_id
    FROM overlapping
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

-- Spans that no reply's id accounts for may still be the same calls, under other ids or none.
unmatched AS (
    SELECT * FROM spanned ANTI JOIN replies USING (trace_key, call_id)
),

recovered_replies AS (
    SELECT
        node, scope, in_plain_root, models_before, kind, start_ns, end_ns, trace_key, call_id,
        coalesce(shared_turn, models_before) AS turn_id
    FROM replies
    ANTI JOIN spanned USING (trace_key, call_id)
    ANTI JOIN unmatched USING (scope, models_before, tool)
    ANTI JOIN (SELECT trace_key, tool FROM unmatched WHERE call_id IS NULL) AS without_ids USING (trace_key, tool)
    LEFT JOIN (SELECT DISTINCT trace_key, true AS has_spans FROM spanned) AS traces USING (trace_key)
    LEFT JOIN (
        SELECT scope, models_before, max(turn_id) AS shared_turn FROM spanned GROUP BY scope, models_before
    ) AS turns_at USING (scope, models_before)
    -- A model client's own spans may stand outside the agent whose calls they show.
    WHERE has_agent OR has_spans IS NULL OR shared_turn IS NOT NULL
),

recovered_requests AS (
    SELECT node, scope, in_plain_root, models_before, kind, start_ns, end_ns, step AS turn_id
    FROM timeline
    ANTI JOIN spanned USING (step, tool)
    ANTI JOIN recovered_replies USING (trace_key, call_id)
    WHERE recovered = 'request' AND step_error IS NOT NULL
),

all_calls AS (
    SELECT
        *,
        in_plain_root AND models_before > 1 + lag(models_before) OVER (
            PARTITION BY scope ORDER BY models_before, start_ns, node
        ) AS after_answer
    FROM (
        SELECT node, scope, in_plain_root, models_before, kind, start_ns, end_ns, turn_id FROM spanned
        UNION ALL
        SELECT node, scope, in_plain_root, models_before, kind, start_ns, end_ns, turn_id FROM recovered_replies
        UNION ALL
        SELECT node, scope, in_plain_root, models_before, kind, start_ns, end_ns, turn_id FROM recovered_requests
    ) AS found
),

-- Under a root that is no agent, a model call that led to no tool call was an answer. What follows is a new scope.
timed AS (
    SELECT
        *,
        xor(scope, 4294967296 * count(CASE WHEN after_answer THEN 1 END) OVER (
            PARTITION BY scope ORDER BY models_before, start_ns, node ROWS UNBOUNDED PRECEDING
        )) AS call_scope,
        min(start_ns) OVER (PARTITION BY scope, turn_id) AS turn_start_ns,
        min(end_ns) OVER (PARTITION BY scope, turn_id) AS turn_end_ns,
        coalesce(kind <> 'ignore', true) AS counted
    FROM all_calls
)

SELECT
    node AS call_node,
    call_scope,
    CASE WHEN counted THEN dense_rank() OVER (
        PARTITION BY call_scope, counted ORDER BY turn_start_ns, turn_end_ns, turn_id
    ) END AS placed_turn
FROM timed;
