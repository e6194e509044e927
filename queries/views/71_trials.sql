-- One row per run, with the reason, if any, why it is no evidence for a threshold.
-- A halted run hides what would have followed, and dropping only those would leave the runs that happened not to
-- stall. So every run that could have been halted is left out. Blind and incomplete runs cannot be judged.
CREATE OR REPLACE TEMP VIEW trials AS
SELECT
    *,
    CASE
        WHEN haltable OR halted THEN 'haltable'
        WHEN NOT complete THEN 'incomplete'
        WHEN blind THEN 'blind'
    END AS left_out
FROM runs;

-- One row per row of stops, with whether the agent made progress again after it.
CREATE OR REPLACE TEMP VIEW agent_stops AS
SELECT stops.*, coalesce(recoveries.last_progress_turn > stops.turn, false) AS recovered
FROM stops
LEFT JOIN recoveries ON recoveries.scope_key = stops.scope_key;

-- One row per turn at which one threshold, shared by all agents, would stop a run: the first of its agents' stops.
CREATE OR REPLACE TEMP VIEW run_stops AS
WITH narrowed AS (
    SELECT
        run_key, agent, to_stalls, reason, tool, call_fp, recovered,
        stop_call, calls_after, input_tokens_after, output_tokens_after, seconds_after,
        1 + CAST(coalesce(max(to_stalls) OVER (
            PARTITION BY run_key ORDER BY stop_call, to_stalls ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ), 0) AS BIGINT) AS from_stalls
    FROM agent_stops
)

SELECT * FROM narrowed WHERE from_stalls <= to_stalls;
