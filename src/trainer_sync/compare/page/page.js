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
  document.getElementById("count").textContent = `${shown.length} of ${runs.length}`;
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

/** The outline of one deviation around a mean. A log scale has no place for a lower edge of 0 or less. */
function band({ run, x, y, deviations }, isLog) {
  const edge = (sign) => y.map((mean, at) => mean + sign * (deviations[at] || 0));
  const low = edge(-1).map((value, at) => (isLog && value <= 0 ? y[at] : value));
  return { run, x: [...x, ...[...x].reverse()], y: [...low, ...edge(1).reverse()] };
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

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 12 });

/** Bokeh's own would write 0.0002 as 2.000e-4, and 200K as 2.000e+5. */
class PlainTicks extends Bokeh.TickFormatter {
  doFormat(ticks) {
    const largest = Math.max(...ticks.map(Math.abs));
    const isShortened = largest >= 1e5 && largest < 1e15 && ticks.every(Number.isInteger);
    return ticks.map((tick) => (isShortened ? compact.format(tick) : spelled(tick, 12)));
  }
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
      const names = lines.length > 3 ? counted(lines.length, report.noun) : lines.map((it) => runs[it.run].label).join(", ");
      notes.push(element("p", { className: "warning" }, `${counted(count, "value")} ${what}: ${names}`));
    };
    warn("notFinite", "NaN or infinite (×)");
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
    const data = this.data();
    const isEmpty = !data.curves.x.length;
    // A figure's scale is fixed when it is made, and it finds no range without a point.
    if (isEmpty || this.isLog !== this.log.checked) {
      this.view?.remove();
      this.view = null;
    }
    this.target.classList.toggle("empty", isEmpty);
    if (this.view) {
      for (const name in data) this.sources[name].data = data[name];
    } else if (!isEmpty) {
      this.isLog = this.log.checked;
      this.figure = this.makeFigure(data);
      this.view = await Bokeh.Plotting.show(this.figure, this.target);
    }
    if (this.view) {
      // The values of all runs at the pointer's step, as long as they fit.
      this.hover.mode = data.curves.x.length <= report.distinct ? "vline" : "mouse";
      await this.view.ready;
    }
    this.card.ariaBusy = String(this.isStale);
  }

  /** The shown lines at one smoothing, with the points that the scale has room for. The first is last, so on top. */
  paths(level) {
    const paths = this.shown.reverse().map((line) => {
      const [values, deviations] = line.values[level];
      const kept = Array.from(values.keys()).filter((at) => !this.log.checked || values[at] > 0);
      const pick = (array) => array && kept.map((at) => array[at]);
      return { line, run: runs[line.run], kept, x: pick(line.x), y: pick(values), deviations: pick(deviations) };
    });
    return paths.filter((path) => path.kept.length);
  }

  /** The columns of each of Bokeh's sources. */
  data() {
    const level = smoothing.selectedIndex;
    const paths = this.paths(level);
    const leading = paths.filter((path) => path.run.isLeading);
    const basics = { x: (it) => it.x, y: (it) => it.y, colour: (it) => it.run.colour };
    const dots = (some) => some.flatMap((path) => path.x.map((x, at) => ({ ...path, x, y: path.y[at] })));
    const gaps = this.shown.flatMap((line) => line.gaps.map((x) => ({ run: runs[line.run], x })));
    const lone = paths.filter((path) => path.x.length === 1);
    this.pointable = { curves: paths, lone };
    return {
      bands: columns(leading.filter((path) => path.deviations).map((path) => band(path, this.log.checked)), basics),
      // Among many runs, a faint line would pass for another run.
      logged: columns(level && leading.length === paths.length ? this.paths(0) : [], basics),
      curves: columns(paths, {
        ...basics,
        alpha: (path) => (path.run.isLeading ? 1 : 0.4),
        // Browsers draw lines of one pixel several times as fast.
        width: (path) => (path.run.isLeading && path.line.stretch === 1 ? 1.6 : 1),
        dash: (path) => (path.run.isDashed ? "dashed" : "solid"),
      }),
      dots: columns(dots(paths.every((path) => path.x.length <= 25) ? leading : []), basics),
      // One point alone makes no line.
      lone: columns(dots(lone), basics),
      gaps: columns(gaps, { x: basics.x, colour: basics.colour }),
    };
  }

  makeFigure(data) {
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
      axis.setv({ major_label_text_color: "#59636e", formatter: new PlainTicks() });
    }
    this.addGlyphs(figure, data);
    return figure;
  }

  addGlyphs(figure, data) {
    const entries = Object.keys(data).map((name) => [name, new Bokeh.ColumnDataSource({ name, data: data[name] })]);
    const { bands, logged, curves, dots, lone, gaps } = (this.sources = Object.fromEntries(entries));
    const [x, y, color] = [{ field: "x" }, { field: "y" }, { field: "colour" }];
    const style = { line_alpha: { field: "alpha" }, line_width: { field: "width" }, line_dash: { field: "dash" } };
    figure.patches({ source: bands, xs: x, ys: y, fill_color: color, fill_alpha: 0.16, line_color: null });
    figure.multi_line({ source: logged, xs: x, ys: y, line_color: color, line_alpha: 0.2 });
    const drawnCurves = figure.multi_line({ source: curves, xs: x, ys: y, line_color: color, ...style });
    figure.scatter({ source: dots, x, y, color, size: 4 });
    const drawnLone = figure.scatter({ source: lone, x, y, color, size: 7 });
    figure.scatter({ source: gaps, x, y: 0.97, y_range_name: "edge", color, marker: "x", size: 8, line_width: 2 });
    const tooltips = (source, hit) => {
      const path = this.pointable[source.name][hit.index];
      return tooltip(path.line, path.kept[hit.segment_index ?? 0]);
    };
    const renderers = [drawnCurves, drawnLone];
    this.hover = new Bokeh.HoverTool({ renderers, tooltips, line_policy: "nearest", visible: false });
    figure.add_tools(this.hover);
    this.target.ondblclick = () => figure.reset.emit();
  }
}

Bokeh.set_log_level("warn");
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
