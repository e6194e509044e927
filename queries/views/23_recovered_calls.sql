-- One row per call that left no span, and is taken from a model's span: from its input, or else from its response.
CREATE OR REPLACE TEMP TABLE recovered_calls AS
WITH replies AS (
    SELECT * FROM sighted_calls
    -- Before the scope's first model call, the conversation is an earlier run's.
    WHERE recovered = 'reply' AND models_before > 0
    -- A retried model call tells of the same calls again, and so does a second instrumentation.
    QUALIFY call_id IS NULL OR (
        row_number() OVER (PARTITION BY scope, call_id ORDER BY start_ns, library_key, node) = 1
        AND library_key = min(library_key) OVER (PARTITION BY trace_key, call_id, tool)
    )
),

spanned AS (
    SELECT * FROM sighted_calls
    SEMI JOIN (SELECT DISTINCT trace_key FROM sighted_calls WHERE recovered = 'reply') AS with_replies USING (trace_key)
    WHERE recovered IS NULL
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
)

SELECT node, scope, in_plain_root, models_before, kind, start_ns, end_ns, turn_id FROM recovered_replies
UNION ALL
SELECT node, scope, in_plain_root, models_before, kind, start_ns, end_ns, step FROM sighted_calls
ANTI JOIN (SELECT step, tool FROM sighted_calls WHERE recovered IS NULL) AS in_steps USING (step, tool)
ANTI JOIN recovered_replies USING (trace_key, call_id)
WHERE recovered = 'request';
