-- One row per call, with what it shares with earlier calls of its scope, and the verdict on its turn.
-- This reads every call, so select a few runs first.
WITH compared AS (
    SELECT
        *,
        CASE WHEN call_fp IS NOT NULL THEN lag(call) OVER (PARTITION BY scope_key, call_fp ORDER BY call) END
            AS same_call_as,
        CASE WHEN result_fp IS NOT NULL THEN lag(call) OVER (PARTITION BY scope_key, tool, result_fp ORDER BY call) END
            AS same_result_as,
        state_fp <> lag(state_fp) OVER (PARTITION BY scope_key ORDER BY call) AS state_changed,
        call = max(call) OVER (PARTITION BY scope_key, turn) AND turn IS NOT NULL AS closes_turn,
        min(call) OVER (PARTITION BY scope_key) AS scope_start
    FROM calls
)

SELECT
    compared.run_id, compared.run_key, call,
    dense_rank() OVER (PARTITION BY compared.run_key ORDER BY scope_start) AS scope,
    compared.agent, compared.turn, tool,
    same_call_as, same_result_as, state_changed, compared.wrote, failed, evidence, closes_turn,
    coalesce(turns.status, 'ignored') AS status,
    turns.stalls, turns.reason,
    coalesce(turns.stalled, false) AS stalled,
    call_fp, state_fp, result_fp, args_preview, result_preview
FROM compared
LEFT JOIN turns ON turns.scope_key = compared.scope_key AND turns.turn = compared.turn
ORDER BY compared.run_id, compared.run_key, call;
