// Sorts the table, hides runs, and hands the curves to BokehJS. Users' text enters the page only as text nodes.
"use strict";

const report = JSON.parse(document.getElementById("report").textContent);
const runs = report.runs;
const smoothing = document.getElementById("smoothing");
const tableBody = document.querySelector("tbody");
const legend = document.getElementById("legend");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function swatch(run) {
  return element("span", { className: "swatch", style: `color: ${run.colour}` });
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function spelled(value, digits = 6) {
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  return size && (size < 1e-4 || size >= 1e12) ? rounded.toExponential() : String(rounded);
}

// The table

const NUMBER = /^(-?\d[\d.]*(?:e[+-]?\d+)?|-?inf)(?: ± .*|\/\d+)?$/;
const MISSING = /^(|-|nan|None)$/;
const collator = new Intl.Collator("en", { numeric: true });

function numberIn(text) {
  return Number(NUMBER.exec(text)[1].replace("inf", "Infinity"));
}

function sortBy(heading, column, isNumeric) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const compare = isNumeric ? (a, b) => numberIn(a) - numberIn(b) : collator.compare;
  const present = runs.filter((run) => !MISSING.test(run.cells[column]));
  const missing = runs.filter((run) => MISSING.test(run.cells[column]));
  present.sort((a, b) => sign * compare(a.cells[column], b.cells[column]));
  for (const run of [...present, ...missing]) {
    tableBody.append(run.row);
    legend.append(run.entry);
  }
}

function setUpColumn(heading, column) {
  const isNumeric = runs.every((run) => NUMBER.test(run.cells[column]) || MISSING.test(run.cells[column]));
  if (isNumeric && column > 0) {
    for (const cell of [heading, ...runs.map((run) => run.row.cells[column])]) cell.classList.add("number");
  }
  heading.onclick = () => sortBy(heading, column, isNumeric);
}

// Choosing runs

function switchFor(run, text) {
  const box = element("input", { type: "checkbox" });
  box.onchange = () => choose((other) => (other === run ? box.checked : other.isShown));
  const label = element("label", { className: "run" }, box, swatch(run), text);
  run.switches.push(label);
  return label;
}

function setUpRun(run, row) {
  run.row = row;
  run.cells = Array.from(row.cells, (cell) => (cell.title = cell.textContent));
  run.switches = [];
  run.entry = legend.appendChild(switchFor(run, run.label));
  row.cells[0].replaceChildren(switchFor(run, run.cells[0]));
}

function choose(isShown) {
  for (const run of runs) run.isShown = isShown(run);
  const shown = runs.filter((run) => run.isShown);
  // Colours repeat among many runs. So only the first stand out, and of those a second with one colour is dashed.
  const leading = shown.slice(0, report.distinct);
  for (const run of runs) {
    run.isLeading = leading.includes(run);
    run.isDashed = run.isLeading && leading.find((other) => other.colour === run.colour) !== run;
    for (const label of run.switches) {
      const [box, mark] = label.children;
      box.checked = run.isShown;
      mark.style.borderTopStyle = run.isDashed ? "dashed" : "solid";
      mark.style.opacity = run.isLeading ? 1 : 0.4;
    }
    for (const part of [run.row, run.entry]) part.classList.toggle("off", !run.isShown);
  }
  document.getElementById("count").textContent = `${shown.length} of ${runs.length} shown`;
  for (const chart of charts) chart.refresh();
}

// The charts

/** Gives each line its `x`, and its `values` by weight and part. The reverse of `_packed`. */
async function unpack(packed, lines) {
  const text = atob(packed);
  const compressed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) compressed[at] = text.charCodeAt(at);
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const numbers = new Float64Array(planes.length / 8);
  const bytes = new Uint8Array(numbers.buffer);
  for (let at = 0; at < bytes.length; at++) bytes[at] = planes[(at & 7) * numbers.length + (at >> 3)];
  let end = 0;
  for (const line of lines) {
    const take = () => numbers.subarray(end, (end += line.points));
    line.x = take();
    line.values = report.weights.map(() => Array.from({ length: line.parts }, take));
  }
}

function columns(items, getters) {
  return Object.fromEntries(Object.entries(getters).map(([name, get]) => [name, items.map(get)]));
}

function tooltip(line, at) {
  const run = runs[line.run];
  const level = smoothing.selectedIndex;
  const [value, deviation] = line.values[0].map((part) => part[at]);
  let text = spelled(value);
  if (deviation >= 0) text += ` ± ${spelled(deviation, 3)}`;
  const smooth = level ? `, smoothed ${spelled(line.values[level][0][at])}` : "";
  const mark = element("span", { style: `color: ${run.colour}` }, "● ");
  const place = ` at ${report.axis} ${spelled(line.x[at], Number.isInteger(line.x[at]) ? 16 : 6)}${smooth}`;
  return element("div", { className: "value" }, mark, `${run.label}: `, element("b", {}, text), place);
}

class Chart {
  constructor({ metric, lines, packed }) {
    Object.assign(this, { metric, lines, packed });
    this.log = element("input", { type: "checkbox", checked: report.log, onchange: () => this.refresh() });
    this.target = element("div", { className: "plot" });
    this.notes = element("div", {});
    const caption = element("figcaption", {}, element("h2", {}, metric), element("label", {}, this.log, "log scale"));
    const axis = element("p", { className: "axis" }, report.axis);
    this.card = element("figure", {}, caption, this.target, axis, this.notes);
    this.work = Promise.resolve();
    document.getElementById("charts").append(this.card);
    // Only what is in view is drawn, so the number of charts costs no time.
    new IntersectionObserver((entries) => {
      this.isInView = entries.at(-1).isIntersecting;
      this.schedule();
    }).observe(this.card);
  }

  get shown() {
    return this.lines.filter((line) => runs[line.run].isShown);
  }

  refresh() {
    this.isStale = true;
    this.card.ariaBusy = "true";
    this.writeNotes();
    this.schedule();
  }

  schedule() {
    this.work = this.work.then(() => this.isStale && this.isInView && this.draw());
  }

  writeNotes() {
    const notes = [];
    const warn = (key, what) => {
      const lines = this.shown.filter((line) => line[key]);
      if (!lines.length) return;
      const count = lines.reduce((sum, line) => sum + line[key], 0);
      const names = lines.length > 3 ? counted(lines.length, "run") : lines.map((it) => runs[it.run].label).join(", ");
      notes.push(element("p", { className: "warning" }, `${counted(count, "value")} ${what}: ${names}`));
    };
    warn("notFinite", "NaN or infinite, marked × at the top");
    warn("unplaced", `with no ${report.axis}, not drawn`);
    if (this.log.checked) warn("notPositive", "of 0 or less, not on a log scale");
    const stretch = Math.max(...this.shown.map((line) => line.stretch));
    if (stretch > 1) {
      notes.push(element("p", {}, `Thinned to the lowest and highest of up to ${counted(stretch, "point")} in a row.`));
    }
    this.notes.replaceChildren(...notes);
  }

  async draw() {
    this.isStale = false;
    await (this.unpacked ??= unpack(this.packed, this.lines));
    if (this.isLog === this.log.checked) {
      for (const [name, data] of Object.entries(this.data())) this.sources[name].data = data;
    } else {
      // A figure's scale is fixed when it is made.
      this.isLog = this.log.checked;
      this.view?.remove();
      this.figure = this.makeFigure();
      this.view = await Bokeh.Plotting.show(this.figure, this.target);
    }
    await this.view.ready;
    this.card.ariaBusy = String(this.isStale);
  }

  data() {
    const level = smoothing.selectedIndex;
    // The first run is drawn last, and so on top.
    const lines = this.shown.reverse();
    const leading = lines.filter((line) => runs[line.run].isLeading);
    const onScale = (values) => (this.isLog ? values.map((value) => (value > 0 ? value : NaN)) : values);
    const colour = (line) => runs[line.run].colour;
    const outline = (there, back) => Float64Array.from([...there, ...back.slice().reverse()]);
    // One point alone makes no line.
    const isSparse = (line) => line.points === 1 || (line.points <= 25 && runs[line.run].isLeading);
    const dots = lines.filter(isSparse).flatMap((line) => Array.from(line.x, (x, at) => ({ line, x, at })));
    const gaps = lines.flatMap((line) => line.gaps.map((x) => ({ line, x })));
    return {
      bands: columns(leading.filter((line) => line.parts > 1), {
        x: (line) => outline(line.x, line.x),
        y: (line) => {
          const [mean, deviation] = line.values[level];
          const edge = (sign) => mean.map((value, at) => value + sign * (deviation[at] || 0));
          // A log scale has no place for a lower edge of 0 or less.
          const low = edge(-1).map((value, at) => (this.isLog && value <= 0 ? mean[at] : value));
          return onScale(outline(low, edge(1)));
        },
        colour,
      }),
      logged: columns(level ? leading : [], { x: (line) => line.x, y: (line) => onScale(line.values[0][0]), colour }),
      curves: columns(lines, {
        x: (line) => line.x,
        y: (line) => onScale(line.values[level][0]),
        colour,
        alpha: (line) => (runs[line.run].isLeading ? 1 : 0.3),
        // Browsers draw lines of one pixel several times as fast.
        width: (line) => (runs[line.run].isLeading && line.stretch === 1 ? 1.6 : 1),
        dash: (line) => (runs[line.run].isDashed ? "dashed" : "solid"),
        line: (line) => this.lines.indexOf(line),
      }),
      dots: columns(dots, {
        x: (dot) => dot.x,
        y: (dot) => onScale([dot.line.values[level][0][dot.at]])[0],
        colour: (dot) => colour(dot.line),
        line: (dot) => this.lines.indexOf(dot.line),
        at: (dot) => dot.at,
      }),
      gaps: columns(gaps, { x: (gap) => gap.x, colour: (gap) => colour(gap.line) }),
    };
  }

  makeFigure() {
    const figure = Bokeh.Plotting.figure({
      sizing_mode: "stretch_both",
      tools: "box_zoom,pan,wheel_zoom,reset,save",
      active_drag: "box_zoom",
      y_axis_type: this.isLog ? "log" : "linear",
      outline_line_color: null,
    });
    figure.toolbar.setv({ logo: null, autohide: true });
    figure.x_range.range_padding = 0.04;
    figure.extra_y_ranges = { edge: new Bokeh.Range1d({ start: 0, end: 1 }) };
    figure.extra_y_scales = { edge: new Bokeh.LinearScale() };
    for (const grid of [...figure.xgrid, ...figure.ygrid]) grid.grid_line_color = "#eceef1";
    for (const axis of [...figure.xaxis, ...figure.yaxis]) {
      axis.setv({ axis_line_color: "#cfd5dc", major_tick_line_color: null, minor_tick_line_color: null });
      axis.major_label_text_color = "#59636e";
    }
    for (const axis of figure.xaxis) axis.formatter = new Bokeh.BasicTickFormatter({ power_limit_high: 7 });
    this.addGlyphs(figure);
    return figure;
  }

  addGlyphs(figure) {
    const entries = Object.entries(this.data()).map(([name, data]) => [name, new Bokeh.ColumnDataSource({ data })]);
    const { bands, logged, curves, dots, gaps } = (this.sources = Object.fromEntries(entries));
    const [x, y, color] = [{ field: "x" }, { field: "y" }, { field: "colour" }];
    const style = { line_alpha: { field: "alpha" }, line_width: { field: "width" }, line_dash: { field: "dash" } };
    figure.patches({ source: bands, xs: x, ys: y, fill_color: color, fill_alpha: 0.16, line_color: null });
    figure.multi_line({ source: logged, xs: x, ys: y, line_color: color, line_alpha: 0.2 });
    const drawnCurves = figure.multi_line({ source: curves, xs: x, ys: y, line_color: color, ...style });
    const drawnDots = figure.scatter({ source: dots, x, y, color, size: 5 });
    figure.scatter({ source: gaps, x, y: 0.97, y_range_name: "edge", color, marker: "x", size: 8, line_width: 2 });
    const hover = (renderer, mode, pointOf) => {
      const tooltips = (source, hit) => tooltip(this.lines[source.data.line[hit.index]], pointOf(source, hit));
      return new Bokeh.HoverTool({ renderers: [renderer], mode, line_policy: "nearest", tooltips, visible: false });
    };
    figure.add_tools(hover(drawnCurves, "mouse", (_, hit) => hit.segment_index));
    figure.add_tools(hover(drawnDots, "mouse", (source, hit) => source.data.at[hit.index]));
    this.target.ondblclick = () => figure.reset.emit();
  }
}

for (const weight of report.weights) smoothing.add(new Option(weight || "none", weight, false, weight === report.smooth));
runs.forEach((run, at) => setUpRun(run, tableBody.rows[at]));
document.querySelectorAll("th").forEach(setUpColumn);
const charts = report.charts.map((described) => new Chart(described));
smoothing.onchange = () => charts.forEach((chart) => chart.refresh());
document.getElementById("all").onclick = () => choose(() => true);
document.getElementById("none").onclick = () => choose(() => false);
document.getElementById("filter").oninput = ({ target }) => {
  const wanted = target.value.toLowerCase();
  choose((run) => [run.label, ...run.cells].some((text) => text.toLowerCase().includes(wanted)));
};
choose(() => true);
