-- One row for the fleet, then one per top-level agent: its stall rate on two sides, and whether that changed.
-- Takes sides; by default they are the two versions that appeared last. The interval is Newcombe's, at 95%.
WITH versions AS (
    SELECT version, row_number() OVER (ORDER BY min(started_at) DESC NULLS LAST, version DESC) AS age
    FROM runs
    WHERE version IS NOT NULL
    GROUP BY version
),

chosen AS (
    SELECT side, name, version, since, until FROM sides
    UNION ALL
    SELECT CASE WHEN age = 1 THEN 'candidate' ELSE 'baseline' END, version, version, NULL, NULL
    FROM versions CROSS JOIN (SELECT count(*) AS given FROM sides) AS asked
    WHERE age <= 2 AND given = 0
),

by_agent AS (
    SELECT side, name, agent, count(*) AS runs, count(stall_reason) AS stalled
    FROM runs CROSS JOIN chosen
    WHERE (chosen.version IS NULL OR runs.version = chosen.version)
        AND (since IS NULL OR started_at >= since)
        AND (until IS NULL OR started_at < until)
    GROUP BY side, name, agent
),

counted AS (
    SELECT side, name, false AS whole, agent, runs, stalled FROM by_agent
    UNION ALL
    SELECT side, name, true, '(all)', CAST(sum(runs) AS BIGINT), CAST(sum(stalled) AS BIGINT)
    FROM by_agent
    GROUP BY side, name
),

spread AS (
    SELECT
        *,
        stalled / runs AS rate,
        (stalled + z2 / 2) / (runs + z2) - stalled / runs AS shift,
        sqrt(z2 * (stalled * (1 - stalled / runs) + z2 / 4)) / (runs + z2) AS margin
    FROM counted CROSS JOIN confidence
),

compared AS (
    SELECT
        a.whole, a.agent,
        a.name AS baseline, a.runs AS baseline_runs, a.rate AS baseline_rate,
        b.name AS candidate, b.runs AS candidate_runs, b.rate AS candidate_rate,
        b.rate - a.rate AS rate_change,
        b.rate - a.rate - sqrt(power(b.margin - b.shift, 2) + power(a.margin + a.shift, 2)) AS change_low,
        b.rate - a.rate + sqrt(power(b.margin + b.shift, 2) + power(a.margin - a.shift, 2)) AS change_high
    FROM spread AS a
    JOIN spread AS b ON b.whole = a.whole AND b.agent IS NOT DISTINCT FROM a.agent
    WHERE a.side = 'baseline' AND b.side = 'candidate'
)

SELECT
    agent, baseline, baseline_runs, baseline_rate, candidate, candidate_runs, candidate_rate,
    rate_change, change_low, change_high,
    CASE WHEN change_low > 0 THEN 'worse' WHEN change_high < 0 THEN 'better' ELSE 'unclear' END AS verdict
FROM compared
ORDER BY whole DESC, change_low DESC, agent NULLS LAST;
