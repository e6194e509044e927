-- One row per turn that is not plain progress, with the rule's verdict.
-- otel_stall/rule/tracker.py is the same rule in Python, and explains it. Change both together.
CREATE OR REPLACE TEMP TABLE verdicts AS
WITH turn_answers AS (
    SELECT scope_key, turn, bit_xor(answer) AS answers
    FROM (SELECT DISTINCT scope_key, turn, answer FROM candidate_steps WHERE answer IS NOT NULL) AS different
    GROUP BY scope_key, turn
),

grouped AS (
    SELECT
        run_key, scope_key, turn,
        min(agent) AS agent,
        min(max_stalls) AS max_stalls,
        min(start_ns) AS start_ns,
        max(end_ns) AS end_ns,
        bool_or(progressed) AS progressed,
        bool_or(wrote) AS wrote,
        bool_or(sleeps) AS slept,
        bool_and(pending) AS all_pending,
        bool_and(failed) AS all_failed,
        bool_and(emptied) AS all_empty,
        bool_and(in_turn_before) AS all_in_turn_before,
        bool_and(answer IS NOT NULL) AS all_answered,
        -- The bounds are those of the most patient tool that is polled; a sleep beside it has no say.
        coalesce(max(CASE WHEN NOT only_sleeps THEN max_polls END), max(max_polls)) AS max_polls,
        coalesce(max(CASE WHEN NOT only_sleeps THEN pending_timeout_s END), max(pending_timeout_s)) AS pending_timeout_s
    FROM candidate_steps
    GROUP BY run_key, scope_key, turn
),

candidate_turns AS (
    SELECT
        grouped.*,
        CASE WHEN all_answered THEN answers END AS answers,
        doubtful_turns.turn IS NOT NULL AS doubtful
    FROM grouped
    LEFT JOIN turn_answers ON turn_answers.scope_key = grouped.scope_key AND turn_answers.turn = grouped.turn
    LEFT JOIN doubtful_turns ON doubtful_turns.scope_key = grouped.scope_key AND doubtful_turns.turn = grouped.turn
),

classified AS (
    SELECT
        own.*,
        CASE
            WHEN own.progressed OR own.doubtful THEN 'fresh'
            WHEN own.slept OR before.slept OR own.all_pending THEN 'waiting'
            ELSE 'repeat'
        END AS status,
        coalesce(own.answers = before.answers, false) AND NOT own.wrote AND NOT own.doubtful AS same_answers
    FROM candidate_turns AS own
    LEFT JOIN candidate_turns AS before ON before.scope_key = own.scope_key AND before.turn + 1 = own.turn
),

-- Plain progress is left out from here on. The turn after it keeps what there is to know of it.
progress AS (
    SELECT scope_key, turn + 1 AS turn, turn AS progress_turn, end_ns AS progress_ns
    FROM classified
    WHERE status = 'fresh' AND NOT same_answers
),

-- Laps and the waiting bound start again at each fresh turn, and churn at each turn that breaks it.
stretches AS (
    SELECT
        *,
        coalesce(max(CASE WHEN status = 'fresh' THEN turn ELSE progress_turn END) OVER so_far, 0) AS last_fresh,
        coalesce(max(CASE WHEN status <> 'waiting' AND NOT same_answers THEN turn ELSE progress_turn END) OVER so_far, 0)
            AS last_break
    FROM classified LEFT JOIN progress USING (scope_key, turn)
    WHERE status <> 'fresh' OR same_answers
    WINDOW so_far AS (PARTITION BY scope_key ORDER BY turn ROWS UNBOUNDED PRECEDING)
),

key_laps AS (
    SELECT scope_key, turn, dense_rank() OVER (PARTITION BY scope_key, last_fresh, call_key ORDER BY turn) AS laps
    FROM stretches JOIN (SELECT scope_key, turn, call_key FROM candidate_steps) AS turn_keys USING (scope_key, turn)
    WHERE status = 'repeat'
),

turn_laps AS (
    SELECT scope_key, turn, min(laps) AS own_laps FROM key_laps GROUP BY scope_key, turn
),

counted AS (
    SELECT
        *,
        coalesce(last_value(own_laps IGNORE NULLS) OVER since_fresh, 0) AS laps,
        count(CASE WHEN status <> 'waiting' AND same_answers THEN 1 END) OVER since_break AS churn,
        count(CASE WHEN status = 'waiting' THEN 1 END) OVER since_fresh AS polls,
        end_ns - first_value(CASE WHEN status = 'fresh' THEN end_ns ELSE coalesce(progress_ns, start_ns) END)
            OVER since_fresh AS waited_ns
    FROM stretches LEFT JOIN turn_laps USING (scope_key, turn)
    WINDOW
        since_fresh AS (PARTITION BY scope_key, last_fresh ORDER BY turn ROWS UNBOUNDED PRECEDING),
        since_break AS (PARTITION BY scope_key, last_break ORDER BY turn ROWS UNBOUNDED PRECEDING)
),

scored AS (
    SELECT
        *,
        greatest(laps, churn // 3) AS stalls,
        status = 'waiting' AND (polls > max_polls OR waited_ns > pending_timeout_s * 1e9) AS expired
    FROM counted
)

SELECT
    run_key, scope_key, turn, agent, max_stalls, start_ns, end_ns, status, laps, churn, stalls, expired,
    CASE
        WHEN expired THEN 'STALL_PENDING_EXPIRED'
        WHEN status = 'waiting' OR stalls = 0 THEN NULL
        WHEN all_empty THEN 'STALL_EMPTY_CALL'
        WHEN stalls > laps THEN 'STALL_ARGUMENT_CHURN'
        WHEN NOT all_in_turn_before THEN 'STALL_CYCLE'
        WHEN all_failed THEN 'STALL_REPEATED_ERROR'
        ELSE 'STALL_NO_STATE_CHANGE'
    END AS reason
FROM scored;
