// Draws the page's charts from its "data" element, in the colours of the style sheet.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const column = (rows, name) => rows.map((row) => row[name]);
const isRecommended = (row) => row.max_stalls === data.recommended;
const SHARE = ".2~%";

function draw(id, traces, xaxis, yaxis, extras = {}) {
  const axis = (settings) => ({
    gridcolor: colour("line"), zerolinecolor: colour("line"), automargin: true, fixedrange: true,
    ...settings,
    title: { text: settings.title, standoff: 8 },
  });
  const layout = {
    xaxis: axis(xaxis),
    yaxis: axis({ rangemode: "tozero", ...yaxis }),
    margin: { l: 10, r: 10, t: 14, b: 10 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("muted") },
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") } },
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", showlegend: false, dragmode: false,
    ...extras,
  };
  Plotly.react(id, traces, layout, { displayModeBar: false, responsive: true });
}

function drawCurve(rows) {
  const x = column(rows, "false_stops"), y = column(rows, "calls_saved");
  // High thresholds crowd together near the origin, so a point gets its label only if there is room.
  const width = Math.max(...x, 1), height = Math.max(...y, 1);
  const labelled = rows.filter(isRecommended);
  for (const row of rows) {
    const near = (other) =>
      Math.abs(other.false_stops - row.false_stops) < width / 20 && Math.abs(other.calls_saved - row.calls_saved) < height / 16;
    if (!labelled.some(near)) labelled.push(row);
  }
  const trace = {
    x, y, mode: "lines+markers+text", cliponaxis: false,
    text: rows.map((row) => (labelled.includes(row) && !isRecommended(row) ? String(row.max_stalls) : "")),
    textposition: x.map((stops) => (stops > width / 2 ? "top left" : "middle right")),
    line: { color: colour("accent"), width: 2 },
    marker: {
      size: rows.map((row) => (isRecommended(row) ? 14 : 7)), opacity: 1, line: { width: 0 },
      color: rows.map((row) => colour(isRecommended(row) ? "good" : "accent")),
    },
    customdata: column(rows, "max_stalls"),
    hovertemplate: "max_stalls = %{customdata}<br>%{y:,} calls saved<br>%{x:,} false stops<extra></extra>",
  };
  const annotations = rows.filter(isRecommended).map((row) => {
    const onTheRight = row.false_stops > width / 2;
    return {
      x: row.false_stops, y: row.calls_saved, text: `<b>${row.max_stalls}, recommended</b>`, showarrow: false,
      xanchor: onTheRight ? "right" : "left", xshift: onTheRight ? -10 : 10,
      yshift: onTheRight || row.calls_saved < height / 10 ? 12 : -10, font: { color: colour("good") },
    };
  });
  const whole = (top) => ({ tickformat: ",d", ...(top < 6 ? { dtick: 1 } : {}) });
  draw(
    "curve", [trace],
    { title: "False stops: successful runs stopped", range: [-0.06 * width, 1.04 * width], ...whole(width) },
    { title: "Calls saved", range: [0, 1.12 * height], ...whole(height) },
    { annotations },
  );
}

function drawBounds(all) {
  // A threshold of 1 is never advised, and its bar would flatten the others.
  const rows = all.filter((row) => row.max_stalls > 1);
  const seen = rows.map((row) => row.false_stops / Math.max(data.successes, 1));
  const trace = {
    type: "bar", x: rows.map((row) => String(row.max_stalls)), y: seen,
    marker: { color: rows.map((row) => colour(isRecommended(row) ? "good" : "fill")) },
    error_y: {
      symmetric: false, array: rows.map((row, place) => row.false_stop_bound - seen[place]), arrayminus: seen.map(() => 0),
      color: colour("accent"), thickness: 1.5, width: 5,
    },
    customdata: column(rows, "false_stop_bound"),
    hovertemplate: `max_stalls = %{x}<br>%{y:${SHARE}} seen<br>at most %{customdata:${SHARE}}<extra></extra>`,
  };
  const budget = {
    type: "line", xref: "paper", x0: 0, x1: 1, y0: data.budget, y1: data.budget,
    line: { color: colour("bad"), width: 1.5, dash: "dash" },
    label: { text: "budget", textposition: "end", yanchor: "bottom", font: { color: colour("bad") } },
  };
  const top = 1.15 * Math.max(data.budget, ...column(rows, "false_stop_bound"));
  draw("bounds", [trace], { title: "max_stalls", type: "category" }, { tickformat: SHARE, range: [0, top] }, { shapes: [budget] });
}

function drawOverTime(rows) {
  const x = column(rows, "value"), lone = rows.length === 1;
  const edge = (name, extras) => ({ x, y: column(rows, name), mode: "lines", line: { width: 0 }, hoverinfo: "skip", ...extras });
  const rate = {
    x, y: column(rows, "stall_rate"), mode: "lines+markers", cliponaxis: false,
    line: { color: colour("accent"), width: 2 }, marker: { size: rows.length > 60 ? 3 : 7 },
    // One point has no band.
    error_y: {
      visible: lone, symmetric: false, color: colour("shade"), thickness: 24, width: 0,
      array: rows.map((row) => row.rate_high - row.stall_rate), arrayminus: rows.map((row) => row.stall_rate - row.rate_low),
    },
    customdata: rows.map((row) => [row.value, row.stalled, row.runs]),
    hovertemplate: `%{customdata[0]} UTC<br>%{y:${SHARE}}: %{customdata[1]:,} of %{customdata[2]:,} runs<extra></extra>`,
  };
  draw(
    "over-time", [edge("rate_low"), edge("rate_high", { fill: "tonexty", fillcolor: colour("shade") }), rate],
    { type: lone ? "category" : "date", showgrid: false }, { tickformat: SHARE },
  );
}

function drawAll() {
  if (data.thresholds.length) {
    drawCurve(data.thresholds);
    drawBounds(data.thresholds);
  }
  if (data.overTime.length) drawOverTime(data.overTime);
}

drawAll();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
