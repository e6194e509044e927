-- One row per unstamped call, with its scope and the number of its turn.
CREATE OR REPLACE TEMP TABLE placed_calls AS
WITH all_calls AS NOT MATERIALIZED (
    SELECT node, scope, in_plain_root, models_before, kind, start_ns, end_ns, turn_id FROM sighted_calls
    WHERE recovered IS NULL
    UNION ALL
    SELECT * FROM recovered_calls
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
