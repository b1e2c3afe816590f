// The timeline's chart. The server draws every lane, bar and mark; this adds the axis, zooms,
// and lights the chain of the selected mark. It holds no element between two calls of draw, so
// a live page may replace the chart at any time. Users' text only ever becomes text nodes.
(() => {
  "use strict";

  const $ = (id) => document.getElementById(id);
  const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

  const minSpan = 10; // ms
  const markWidth = 15; // px within which one mark covers another
  const letterWidth = 6.2; // px, in a caption
  const maxSteps = 300; // in the list
  // Where marks overlap, the kind that comes first here is shown.
  const ranks = ["crash", "failure", "restart", "signal", "script", "failing", "warning", "data", "start", "job", "render", "stop", "passing", "note"];
  const completes = new Set(["start", "signal", "script"]);

  let chart; // what read has found in the page
  let zoom; // [from, to] in Unix ms, or undefined for the whole range
  let place; // the URL that zoom and cursor belong to
  let cursor; // the id of the one element of the lanes that Tab stops at
  let drag;

  // The selection is the URL's fragment, so it outlasts an update, and a link can lead to it.
  const selected = () => chart.marks.get(location.hash.slice(1));
  const view = () => zoom ?? [chart.from, chart.to];
  const xOf = (at) => ((Math.max(at, chart.from) - view()[0]) / (view()[1] - view()[0])) * chart.width;
  const timeAt = (clientX) => view()[0] + clamp((clientX - $("tl-under").getBoundingClientRect().left) / chart.width, 0, 1) * (view()[1] - view()[0]);

  function element(name, attributes, ...children) {
    const svg = ["svg", "use", "path", "line", "rect", "text"].includes(name);
    const node = svg ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
    for (const [key, value] of Object.entries(attributes)) set(node, key, value);
    node.append(...children);
    return node;
  }

  function set(node, name, value) {
    if (value === undefined) node.removeAttribute(name);
    else if (node.getAttribute(name) !== String(value)) node.setAttribute(name, value);
  }

  // Times

  const iso = (at) => new Date(Math.floor(at) + chart.offset).toISOString();
  const clock = (at) => (iso(at).slice(0, 10) === iso(chart.to).slice(0, 10) ? "" : iso(at).slice(5, 10) + " ") + iso(at).slice(11, 23);

  function duration(ms) {
    if (ms < 999.5) return `${Math.round(ms)} ms`;
    if (ms < 59950) return `${(ms / 1000).toFixed(1)} s`;
    const s = Math.round(ms / 1000);
    return s < 3600 ? `${Math.floor(s / 60)}m ${s % 60}s` : `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  }

  function ticks() {
    const [from, to] = view();
    const day = 86400e3;
    const steps = [1, 2, 5, 10, 20, 50, 100, 200, 500, ...[1, 2, 5, 10, 15, 30].flatMap((n) => [n * 1e3, n * 60e3]), ...[1, 2, 3, 6, 12].map((n) => n * 3600e3)];
    const least = (to - from) / Math.max(chart.width / (to - from < 10e3 ? 110 : 80), 2);
    const step = Math.min(...steps.filter((s) => s >= least), Math.ceil(least / day) * day);
    const found = [];
    for (let at = Math.ceil((from + chart.offset) / step) * step - chart.offset; at <= to; at += step) {
      const midnight = step >= 60e3 && (at + chart.offset) % day === 0;
      found.push({ x: xOf(at), text: midnight ? iso(at).slice(0, 10) : iso(at).slice(11, step < 1e3 ? 23 : step < 60e3 ? 19 : 16) });
    }
    return found;
  }

  // Reading the page

  function read() {
    const root = $("timeline");
    if (!root || !$("tl-plot")) return undefined;
    const marks = new Map();
    const lanes = [...root.querySelectorAll(".tl-lane")].map((node) => {
      const lane = { node, name: node.querySelector(".tl-name .tl-stop"), track: node.querySelector(".tl-track"), bars: node.querySelectorAll(".tl-bar") };
      lane.marks = [...node.querySelectorAll(".tl-mark")].map((node) => {
        const kind = node.getAttribute("href").replace("#tl-is-", "");
        const mark = { node, lane, kind, id: node.id, at: +node.dataset.at, text: node.getAttribute("aria-label").replace(/^\S+ /, ""), order: marks.size };
        marks.set(mark.id, mark);
        return mark;
      });
      return lane;
    });
    return { root, lanes, marks, from: +root.dataset.from, to: +root.dataset.to, offset: root.dataset.offset * 1e3 };
  }

  // chainsOf returns all that a change of data has caused. For another mark, it returns what led to it, and what followed up to the next start or signal.
  function chainsOf(mark) {
    const key = mark.id.replace("tl-", "");
    const chains = chart.root.dataset.chains.split(",").filter((chain) => chain.includes(key)).map((chain) => chain.split(" ").map((id) => chart.marks.get("tl-" + id)));
    const found = chains.filter((chain) => chain.includes(mark)).map((chain) => {
      const position = chain.indexOf(mark);
      const end = chain.findIndex((step, i) => i >= position && completes.has(step.kind));
      return mark.kind === "data" || end < 0 ? chain : chain.slice(0, end + 1);
    });
    return found.length ? found : [[mark]];
  }

  // Drawing

  function draw() {
    if (place !== location.pathname + location.search) [place, zoom, cursor] = [location.pathname + location.search];
    if ((chart = read())) {
      chart.width = $("tl-under").getBoundingClientRect().width;
      if (zoom) setZoom(...zoom);
      const chains = selected() ? chainsOf(selected()) : [];
      chart.lit = new Set(chains.flat());
      chart.root.classList.toggle("tl-selecting", chains.length > 0);
      for (const lane of chart.lanes) layOut(lane);
      drawAxis();
      drawUnder(chains);
      drawSteps();
      const stop = $(cursor) ?? selected()?.node ?? chart.lanes[0].marks.at(-1)?.node ?? chart.lanes[0].name;
      for (const other of chart.root.querySelectorAll(".tl-stop[tabindex='0']")) if (other !== stop) set(other, "tabindex", -1);
      set(stop, "tabindex", 0);
      // An update that replaces the chart takes the focus with it.
      if (focused && !focused.isConnected && document.activeElement === document.body) $(focused.id)?.focus({ preventScroll: true });
    }
    resized.disconnect();
    if (chart) resized.observe(chart.root);
    changed.takeRecords();
  }

  function layOut(lane) {
    for (const bar of lane.bars) {
      const [x1, x2] = [bar.dataset.from, bar.dataset.to].map((at) => clamp(xOf(+at), 0, chart.width).toFixed(1));
      set(bar, "x1", x1);
      set(bar, "x2", x2);
    }
    for (const mark of lane.marks) {
      mark.x = xOf(mark.at);
      // The first steps of a chain may be older than the axis, and then stand at its start.
      mark.inView = mark.x > -0.5 && mark.x < chart.width + 0.5 && (mark.at >= chart.from || mark.kind === "data" || chart.lit.has(mark) || mark.id === cursor);
      mark.covers = 0;
    }
    const inView = lane.marks.filter((mark) => mark.inView);
    const lit = inView.filter((mark) => chart.lit.has(mark));
    lane.lenses = spread(lit);

    const rank = (mark) => (mark === selected() ? -99 : mark.node === document.activeElement ? -98 : ranks.indexOf(mark.kind) - (chart.lit.has(mark) ? 50 : 0));
    const slots = new Map();
    for (const mark of inView.sort((a, b) => rank(a) - rank(b))) {
      const slot = Math.floor(mark.x / markWidth);
      const cover = [slot - 1, slot, slot + 1].map((s) => slots.get(s)).find((other) => other && Math.abs(other.x - mark.x) < markWidth);
      const inLens = lane.lenses.some((lens) => mark.x > lens.left - 20 && mark.x < lens.right + 20);
      mark.shown = (inLens ? chart.lit.has(mark) : !cover) || mark.node === document.activeElement;
      if (cover && !mark.shown) cover.covers++;
      if (!cover) slots.set(slot, mark);
    }
    for (const mark of lane.marks) {
      set(mark.node, "x", clamp(mark.x, 0, chart.width).toFixed(1));
      set(mark.node, "class", "tl-mark tl-stop" + (mark.shown ? "" : " tl-hidden") + (chart.lit.has(mark) ? " tl-lit" : ""));
      set(mark.node, "aria-pressed", mark === selected() || undefined);
    }
    lane.node.classList.toggle("tl-lit", lane.marks.some((mark) => chart.lit.has(mark)));
  }

  // spread moves the steps of a chain apart, in their order, so that each can be seen however close their times are.
  // It returns a lens for each run of moved marks, with where they are drawn and where their times are.
  function spread(marks) {
    const radius = (mark) => (mark.kind === "note" ? 5 : 12);
    const gap = (i) => radius(marks[i - 1]) + radius(marks[i]);
    if (marks.reduce((sum, mark) => sum + 2 * radius(mark), 0) > chart.width + 24) return [];
    for (let i = 1; i < marks.length; i++) marks[i].x = Math.max(marks[i].x, marks[i - 1].x + gap(i));
    for (let i = marks.length - 1; i >= 0; i--) marks[i].x = Math.min(marks[i].x, marks[i + 1] ? marks[i + 1].x - gap(i + 1) : chart.width);
    const lenses = [];
    marks.forEach((mark, i) => {
      if (i === 0 || mark.x - marks[i - 1].x > gap(i) + 0.01) lenses.push({ left: mark.x, from: xOf(mark.at) });
      Object.assign(lenses.at(-1), { right: mark.x, to: xOf(mark.at) });
    });
    return lenses.filter((lens) => lens.right - lens.left > lens.to - lens.from + 4);
  }

  function drawAxis() {
    $("tl-axis").replaceChildren(...ticks().flatMap(({ x, text }) => {
      const half = text.length * 3.4;
      return [element("line", { x1: x, x2: x, y1: 21, y2: 26 }), element("text", { x: clamp(x, half - 14, chart.width + 14 - half), y: 16, "text-anchor": "middle" }, text)];
    }));
    const [from, to] = view();
    const disabled = { all: !zoom, out: !zoom, earlier: from <= chart.from, later: to >= chart.to, in: to - from <= minSpan };
    for (const button of $("tl-zoom").children) set(button, "aria-disabled", disabled[button.dataset.tl]);
  }

  function drawUnder(chains) {
    const top = $("tl-under").getBoundingClientRect().top;
    const yOf = (lane) => {
      const box = (lane.box ??= lane.track.getBoundingClientRect());
      return box.top + box.height / 2 - top;
    };
    const parts = ticks().map(({ x }) => element("line", { class: "tl-grid", x1: x, x2: x, y2: "100%" }));

    for (const lane of chart.lanes) {
      for (const { left, right, from, to } of lane.lenses) {
        const y = yOf(lane);
        parts.push(
          element("path", { class: "tl-beam", d: `M${from - 1} ${y - 19}H${to + 1}L${right} ${y - 13}H${left}z` }),
          element("rect", { class: "tl-lens", x: left - 14, y: y - 13, width: right - left + 28, height: 26, rx: 13 }),
          element("line", { class: "tl-truly", x1: from - 1, x2: to + 1, y1: y - 19, y2: y - 19 }));
      }
    }

    // Lanes without bars have room to say what their marks are.
    for (const lane of chart.lanes.filter((lane) => !lane.node.matches(".tl-of-task"))) {
      const shown = lane.marks.filter((mark) => mark.shown);
      let taken = -20; // up to here
      shown.forEach((mark, i) => {
        const text = mark.kind === "data" ? (mark.at < chart.from ? "earlier: " : "") + mark.text : mark.text.replace(/^[^:]*: /, "");
        const [before, after] = [mark.x - taken, (shown[i + 1]?.x ?? chart.width + 24) - mark.x].map((px) => Math.floor((px - 30) / letterWidth));
        const onLeft = after < text.length && before > after;
        const room = onLeft ? before : after;
        taken = mark.x;
        if (room < Math.min(text.length, 10) || (chains.length && !chart.lit.has(mark))) return;
        if (!onLeft) taken += 16 + Math.min(text.length, room) * letterWidth;
        const where = { x: mark.x + (onLeft ? -16 : 16), y: yOf(lane) + 4, "text-anchor": onLeft ? "end" : "start" };
        parts.push(element("text", { class: "tl-caption", ...where }, text.length > room ? text.slice(0, room - 1) + "…" : text));
      });
    }

    const links = new Set();
    const link = (a, b) => {
      const [x1, x2] = [a.x, b.x].map((x) => clamp(x, -12, chart.width + 12));
      const [y1, y2] = [yOf(a.lane), yOf(b.lane)];
      if (!a.inView && !b.inView && x1 === x2) return;
      const bend = clamp(x2 - x1, -10, 10);
      if (y1 === y2) links.add(`M${x1} ${y1}H${x2}`);
      else if (x2 >= x1) links.add(`M${x1} ${y1}V${y2 - bend}q0 ${bend} ${bend} ${bend}H${x2}`);
      else links.add(`M${x1} ${y1}H${x2 - bend}q${bend} 0 ${bend} ${-bend}V${y2}`); // the step was moved to the left
    };
    for (const chain of chains) {
      const steps = chain.filter((mark) => mark.kind !== "data");
      for (let i = 1; i < steps.length; i++) link(steps[i - 1], steps[i]);
      for (const change of chain.filter((mark) => mark.kind === "data")) {
        const next = chain.slice(chain.indexOf(change)).find((mark) => mark.kind !== "data");
        if (next) link(change, next);
      }
    }
    parts.push(element("path", { class: "tl-link", d: [...links].join("") }));
    if (drag?.to) parts.push(element("rect", { class: "tl-brush", x: xOf(Math.min(drag.from, drag.to)), width: Math.abs(xOf(drag.to) - xOf(drag.from)), height: "100%" }));
    $("tl-under").replaceChildren(...parts);
  }

  function describe(mark) {
    const [, title, rest] = /^([^:]*)(.*)$/s.exec(mark.text);
    return rest || mark.kind !== "note" ? [element("b", {}, title), rest] : [title];
  }

  // drawSteps lists the lit marks. It leaves an unchanged list alone, so that its text can be selected during updates.
  function drawSteps() {
    const panel = $("tl-steps");
    const mark = selected();
    const lanes = [...new Set([...chart.lit].filter((step) => step.kind !== "data").map((step) => step.lane))];
    const byLane = lanes.length > 1;
    const steps = [...chart.lit].sort((a, b) => (byLane ? 0 : a.at - b.at) || a.order - b.order);
    const key = [mark?.id, ...steps.map((step) => step.id)].join();
    if (panel.dataset.key === key) return;
    const sameMark = panel.dataset.key?.startsWith(mark?.id + ",");
    panel.dataset.key = key;
    panel.hidden = !mark;
    if (!mark) return panel.replaceChildren();

    const first = Math.min(...steps.map((step) => step.at));
    const rows = [];
    let skipped = 0;
    const noteSkipped = () => {
      if (skipped) rows.push(element("li", { class: "tl-whose" }, `${skipped} more steps are not listed.`));
      skipped = 0;
    };
    const position = steps.indexOf(mark);
    steps.forEach((step, i) => {
      // A long list keeps its root, and the steps around the selected one.
      if (i >= 10 && Math.abs(i - position) > maxSteps) return skipped++;
      noteSkipped();
      if (byLane && step.kind !== "data" && step.lane !== steps[i - 1]?.lane) rows.push(element("li", { class: "tl-whose" }, step.lane.name.textContent));
      rows.push(element("li", { class: "tl-step", "data-mark": step.id, "aria-current": step === mark || undefined },
        element("time", {}, clock(step.at)),
        element("small", {}, i ? "+" + duration(step.at - first) : ""),
        element("svg", { class: "tl-icon", "aria-hidden": true }, element("use", { href: "#tl-is-" + step.kind, x: "50%", y: "50%" })),
        element("span", {}, ...describe(step))));
    });
    noteSkipped();
    const reach = +mark.node.dataset.reach;
    const whose = reach > lanes.length ? `${lanes.length} of the ${reach} tasks that it reached` : byLane ? `${lanes.length} tasks` : (lanes[0] ?? mark.lane).name.textContent;
    const title = steps.length === 1 ? mark.lane.name.textContent : mark.kind === "data" ? `What this did to ${whose}` : `Chain of causes in ${whose}`;
    const extent = steps.length === 1 ? "" : `${steps.length} steps in ${duration(Math.max(...steps.map((step) => step.at)) - first)}`;
    if (!sameMark) {
      panel.replaceChildren(
        element("header", {}, element("h3", {}), element("button", { type: "button", "data-tl": "fit" }, "Zoom to fit"), element("button", { type: "button", "data-tl": "clear" }, "Close")),
        element("ol", { tabindex: 0, "aria-label": "Steps" }));
      $("tl-said").textContent = `${title}. ${extent}`;
    }
    panel.querySelector("h3").replaceChildren(title, " ", element("small", {}, extent));
    const list = panel.querySelector("ol");
    list.replaceChildren(...rows);
    const current = list.querySelector("[aria-current]");
    if (!sameMark) list.scrollTop = current.offsetTop + current.offsetHeight + 8 - list.clientHeight;
  }

  function showTip(node) {
    const tip = $("tl-tip");
    const mark = chart.marks.get(node?.id);
    tip.hidden = !(mark?.shown || node?.matches(".tl-track .tl-bar"));
    if (tip.hidden) return;
    const { from, to, state } = node.dataset;
    if (mark) tip.replaceChildren(element("small", {}, clock(mark.at), mark.covers ? `, and ${mark.covers} more here` : ""), ...describe(mark));
    else tip.replaceChildren(element("small", {}, `${clock(+from)} to ${clock(+to)}`), element("b", {}, state), ` for ${duration(to - from)}`);
    const [box, plot] = [node.getBoundingClientRect(), $("tl-plot").getBoundingClientRect()];
    tip.style.left = "0";
    tip.style.left = clamp(box.left + box.width / 2 - plot.left - tip.offsetWidth / 2, 6, plot.width - tip.offsetWidth - 6) + "px";
    tip.style.top = box.top + box.height / 2 - plot.top - tip.offsetHeight - 17 + "px";
  }

  // Acting

  function setZoom(from, to) {
    const span = Math.max(to - from, minSpan);
    const start = clamp((from + to - span) / 2, chart.from, chart.to - span);
    zoom = span < chart.to - chart.from ? [start, start + span] : undefined;
  }

  function scale(factor) {
    const [from, to] = view();
    const anchor = [chart.marks.get(document.activeElement.id), selected()].find((mark) => mark?.inView)?.at ?? (from + to) / 2;
    setZoom(anchor - (anchor - from) * factor, anchor + (to - anchor) * factor);
  }

  const pan = (by) => setZoom(...view().map((at) => at + by));

  function reveal(mark) {
    const [from, to] = view();
    if (mark.at < from || mark.at > to) pan(mark.at - (from + to) / 2);
  }

  function select(mark) {
    history.replaceState(history.state, "", mark ? "#" + mark.id : location.href.split("#")[0]);
    if (!mark) return;
    cursor = mark.id;
    reveal(mark);
    draw();
    mark.lane.node.scrollIntoView({ block: "nearest" });
  }

  const actions = {
    in: () => scale(1 / 3),
    out: () => scale(3),
    all: () => (zoom = undefined),
    earlier: () => pan((view()[0] - view()[1]) / 2),
    later: () => pan((view()[1] - view()[0]) / 2),
    fit() {
      const times = [...chart.lit].map((mark) => Math.max(mark.at, chart.from));
      const [from, to] = [Math.min(...times), Math.max(...times)];
      const margin = (to - from) / 12 || 500;
      setZoom(from - margin, to + margin);
    },
    clear() {
      if ($("tl-steps").contains(document.activeElement)) selected()?.node.focus({ preventScroll: true });
      select(undefined);
    },
  };

  // move returns the element that a key leads to from another: along its lane, or to the nearest in time of the next lane.
  function move(from, key) {
    const index = chart.lanes.findIndex((lane) => lane.node.contains(from));
    const stops = [...chart.lanes[index].node.querySelectorAll(".tl-stop")];
    const along = { ArrowLeft: stops.indexOf(from) - 1, ArrowRight: stops.indexOf(from) + 1, Home: 0, End: stops.length - 1 }[key];
    if (along !== undefined) return stops[along] ?? from;
    const across = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10 }[key];
    if (!across) return undefined;
    const lane = chart.lanes[clamp(index + across, 0, chart.lanes.length - 1)];
    const at = chart.marks.get(from.id)?.at;
    if (lane === chart.lanes[index]) return from;
    if (at === undefined || !lane.marks.length) return lane.name;
    return lane.marks.reduce((a, b) => (Math.abs(b.at - at) < Math.abs(a.at - at) ? b : a)).node;
  }

  // on calls handle for the events in the chart, and draws it again if that returns true.
  function on(type, handle) {
    document.addEventListener(type, (event) => {
      if (chart?.root.contains(event.target) && handle(event, event.target)) draw();
    });
  }

  on("click", (_, target) => {
    const action = target.closest("[data-tl]")?.dataset.tl;
    const step = target.closest(".tl-step");
    if (action) actions[action]();
    else if (target.matches(".tl-mark")) select(chart.marks.get(target.id));
    else if (step && getSelection().isCollapsed) select(chart.marks.get(step.dataset.mark));
    else if (target.closest(".tl-track") && !dragged) select(undefined);
    else return false;
    showTip(undefined);
    return true;
  });

  on("keydown", (event, target) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return false;
    const action = { "+": "in", "=": "in", "-": "out", 0: "all", Escape: "clear" }[event.key];
    const next = target.matches(".tl-stop") && move(target, event.key);
    if (action) actions[action]();
    else if (target.matches(".tl-mark") && (event.key === "Enter" || event.key === " ")) select(chart.marks.get(target.id));
    else if (next) {
      next.focus({ preventScroll: true });
      next.closest(".tl-lane").scrollIntoView({ block: "nearest" });
    } else return false;
    event.preventDefault();
    if (!next) showTip(undefined);
    return !next;
  });

  let focused;
  document.addEventListener("focusin", ({ target }) => {
    focused = chart?.root.contains(target) ? target : undefined;
    if (!focused?.matches(".tl-stop")) return;
    cursor = target.id;
    if (!target.matches(":focus-visible")) return;
    if (chart.marks.has(cursor)) reveal(chart.marks.get(cursor));
    draw();
    showTip(target);
  });
  on("focusout", () => showTip(undefined));
  on("pointermove", (event, target) => event.pointerType === "mouse" && showTip(drag?.to ? undefined : target));
  on("pointerout", () => showTip(undefined));

  let dragged; // the last press was a drag, so its click is none
  on("pointerdown", (event, target) => {
    focused = dragged = undefined;
    if (event.button === 0 && target.closest(".tl-track, .tl-axis")) drag = { x: event.clientX, from: timeAt(event.clientX) };
  });
  document.addEventListener("pointermove", (event) => {
    if (!chart || !drag || (!drag.to && Math.abs(event.clientX - drag.x) < 8)) return;
    drag.to = timeAt(event.clientX);
    drawUnder(selected() ? chainsOf(selected()) : []);
  });
  for (const type of ["pointerup", "pointercancel"]) {
    document.addEventListener(type, () => {
      const { from, to } = drag ?? {};
      drag = undefined;
      if (!chart || !(dragged = to)) return;
      if (type === "pointerup") setZoom(Math.min(from, to), Math.max(from, to));
      draw();
    });
  }

  const changed = new MutationObserver((records) => {
    const theirs = ({ target }) => chart.root.contains(target) && !(target.closest?.("[data-keep]") ?? false);
    if (chart ? !chart.root.isConnected || records.some(theirs) : $("tl-plot")) draw();
  });
  const resized = new ResizeObserver(() => chart && chart.width !== $("tl-under").getBoundingClientRect().width && requestAnimationFrame(draw));
  changed.observe(document.documentElement, { subtree: true, childList: true, attributes: true });
  addEventListener("hashchange", () => {
    draw();
    if (chart && selected()) select(selected());
  });
  draw();
})();
