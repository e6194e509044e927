-- One row per turn that is not plain progress, with the rule's verdict.
-- otel_stall/rule/tracker.py is the same rule in Python, and explains it. Change both together.
CREATE OR REPLACE TEMP TABLE verdicts AS
WITH compared AS (
    SELECT
        candidate_turns.*,
        doubtful_turns.turn IS NOT NULL AS doubtful,
        coalesce(lag(candidate_turns.turn) OVER in_order = candidate_turns.turn - 1, false) AS adjoins,
        lag(slept) OVER in_order AS slept_before,
        lag(answers) OVER in_order AS answers_before
    FROM candidate_turns
    LEFT JOIN doubtful_turns
        ON doubtful_turns.scope_key = candidate_turns.scope_key AND doubtful_turns.turn = candidate_turns.turn
    WINDOW in_order AS (PARTITION BY candidate_turns.scope_key ORDER BY candidate_turns.turn)
),

classified AS (
    SELECT
        *,
        CASE
            WHEN progressed OR doubtful THEN 'fresh'
            WHEN slept OR (adjoins AND slept_before) OR all_pending THEN 'waiting'
            ELSE 'repeat'
        END AS status,
        adjoins AND coalesce(answers = answers_before, false) AND NOT wrote AND NOT doubtful AS same_answers
    FROM compared
),

-- Laps and the waiting bound start again at each fresh turn, and churn at each turn that breaks it.
stretches AS (
    SELECT
        *,
        coalesce(max(CASE WHEN status = 'fresh' THEN turn END) OVER so_far, 0) AS last_fresh,
        coalesce(max(CASE WHEN status <> 'waiting' AND NOT same_answers THEN turn END) OVER so_far, 0) AS last_break
    FROM classified
    WINDOW so_far AS (PARTITION BY scope_key ORDER BY turn ROWS UNBOUNDED PRECEDING)
),

key_laps AS (
    SELECT scope_key, turn, row_number() OVER (PARTITION BY scope_key, last_fresh, call_key ORDER BY turn) AS laps
    FROM stretches JOIN recurring_keys USING (scope_key, turn)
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
        end_ns - first_value(CASE WHEN status = 'fresh' THEN end_ns ELSE start_ns END) OVER since_fresh AS waited_ns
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
    WHERE status <> 'fresh' OR churn > 0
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
