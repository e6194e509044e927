-- One row per scope that has a stop and ever made progress. A stop before last_progress_turn was recovered from.
CREATE OR REPLACE TEMP TABLE recoveries AS
WITH stuck_turns AS (
    SELECT scope_key, turn FROM verdicts WHERE status <> 'fresh' OR stalls > 0
)

SELECT run_key, scope_key, max(turn) AS last_progress_turn
FROM steps
SEMI JOIN stops USING (scope_key)
ANTI JOIN stuck_turns USING (scope_key, turn)
GROUP BY run_key, scope_key;
