-- One row per key and turn, for keys that come up in more than one turn of their scope.
CREATE OR REPLACE TEMP TABLE recurring_keys AS
WITH recurring AS (
    SELECT scope_key, call_key
    FROM steps
    WHERE call_key IS NOT NULL
    GROUP BY scope_key, call_key
    HAVING min(turn) < max(turn)
),

sightings AS (
    SELECT DISTINCT scope_key, call_key, turn FROM steps SEMI JOIN recurring USING (scope_key, call_key)
)

SELECT scope_key, call_key, turn, turn - lag(turn) OVER (PARTITION BY scope_key, call_key ORDER BY turn) AS turns_ago
FROM sightings;

-- One row per turn that might be anything but plain progress, and per turn just before one, with what the rule asks of it.
-- Most turns are neither, and leaving them out here is what keeps the rule cheap.
CREATE OR REPLACE TEMP TABLE candidate_turns AS
WITH suspects AS (
    SELECT scope_key, turn FROM recurring_keys WHERE turns_ago IS NOT NULL
    UNION
    SELECT scope_key, turn FROM steps WHERE only_sleeps OR (answer IS NOT NULL AND NOT coalesce(wrote, false))
),

candidates AS (
    SELECT scope_key, turn FROM suspects
    UNION
    SELECT scope_key, turn - 1 FROM suspects
),

candidate_steps AS (
    SELECT * FROM steps SEMI JOIN candidates USING (scope_key, turn)
),

first_arguments AS (
    SELECT scope_key, tool, min(turn) AS first_turn_with_args
    FROM steps SEMI JOIN (SELECT scope_key, tool FROM candidate_steps WHERE empty) AS emptied USING (scope_key, tool)
    WHERE call_fp IS NOT NULL AND NOT empty
    GROUP BY scope_key, tool
)

SELECT
    scope_key, turn,
    min(run_key) AS run_key,
    min(agent) AS agent,
    min(max_stalls) AS max_stalls,
    min(start_ns) AS start_ns,
    max(end_ns) AS end_ns,
    bool_or(NOT only_sleeps AND (coalesce(wrote, false) OR coalesce(turns_ago > window_turns, true))) AS progressed,
    bool_or(coalesce(wrote, false)) AS wrote,
    bool_or(sleeps) AS slept,
    bool_and(pending) AS all_pending,
    bool_and(failed) AS all_failed,
    bool_and(empty AND (failed OR coalesce(first_turn_with_args < turn, false))) AS all_empty,
    bool_and(coalesce(turns_ago = 1, false)) AS all_in_turn_before,
    CASE WHEN count(answer) = count(*) THEN bit_xor(DISTINCT answer) END AS answers,
    -- The bounds are those of the most patient tool that is polled; a sleep beside it has no say.
    coalesce(max(CASE WHEN NOT only_sleeps THEN max_polls END), max(max_polls)) AS max_polls,
    coalesce(max(CASE WHEN NOT only_sleeps THEN pending_timeout_s END), max(pending_timeout_s)) AS pending_timeout_s
FROM candidate_steps
LEFT JOIN recurring_keys USING (scope_key, call_key, turn)
LEFT JOIN first_arguments USING (scope_key, tool)
GROUP BY scope_key, turn;
