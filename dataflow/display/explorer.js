// The explorer in the browser. It pans, zooms and searches, and sends all else to explorer.py.

const FRAME = `
  <nav class="df-tools">
    <button data-send="undo" class="df-live" title="Ctrl+Z">Undo</button>
    <button data-send="redo" class="df-live" title="Ctrl+Shift+Z">Redo</button>
    <input type="search" placeholder="Search" aria-label="Search">
    <output class="df-muted"></output>
    <button data-do="unfold">Open all</button>
    <button data-do="fold">Overview</button>
    <button data-do="out" aria-label="Zoom out">−</button>
    <button data-do="in" aria-label="Zoom in">+</button>
    <button data-do="fit">Fit</button>
  </nav>
  <nav class="df-tabs">
    <button data-tab="node">Node</button>
    <button data-tab="code" class="df-live">Code</button>
    <button data-tab="steps" class="df-live">Steps</button>
    <select aria-label="Target">
      <option value="cpu">C</option><option value="opencl">OpenCL</option>
      <option value="cuda">CUDA</option>
    </select>
    <button data-do="copy">Copy</button>
  </nav>
  <div class="df-canvas" tabindex="0"><div class="df-sheet"></div></div>
  <aside><div class="df-panel"></div><pre class="df-notice" role="status"></pre></aside>`;

/** Which part of a sheet a canvas shows. */
class Camera {
  constructor(canvas, sheet) {
    Object.assign(this, { canvas, sheet, x: 0, y: 0, scale: 1 });
  }

  pan(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.sheet.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
  }

  zoom(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    factor = Math.min(Math.max(this.scale * factor, 0.01), 4) / this.scale;
    this.scale *= factor;
    this.pan((x - this.x) * (1 - factor), (y - this.y) * (1 - factor));
  }

  /** Shows all of it, or only its top where that would be smaller than `least`. */
  fit(least = 0) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const { offsetWidth: wide, offsetHeight: high } = this.sheet;
    this.scale = Math.min(1, Math.max(Math.min(width / wide, height / high), least), width / wide);
    this.x = (width - wide * this.scale) / 2;
    this.y = Math.max((height - high * this.scale) / 2, 0);
    this.pan(0, 0);
  }

  /** Brings the head of a node into sight, unless it is there. */
  reveal(node) {
    const frame = this.canvas.getBoundingClientRect();
    const box = node.querySelector(":scope > .head").getBoundingClientRect();
    const across = box.right > frame.left + 40 && box.left < frame.right - 40;
    if (across && box.top >= frame.top && box.bottom <= frame.bottom) return;
    const left = frame.left + Math.max((frame.width - box.width) / 2, 20);
    this.pan(left - box.left, frame.top + frame.height / 3 - box.top);
  }
}

function render({ model, el }) {
  const root = Object.assign(document.createElement("div"), { className: "df-explorer" });
  root.innerHTML = FRAME;
  // Typing here is not a command to JupyterLab, which asks the focused element itself.
  root.addEventListener("focusin", (event) => (event.target.dataset.lmSuppressShortcuts = "true"));
  el.append(root);
  const one = (selector) => root.querySelector(selector);
  const all = (selector) => [...root.querySelectorAll(selector)];
  const drawn = (key) => all(`[data-key="${CSS.escape(key)}"]`);
  const [canvas, sheet, panel] = [".df-canvas", ".df-sheet", ".df-panel"].map(one);
  const [search, target] = ["[type=search]", "select"].map(one);
  const camera = new Camera(canvas, sheet);
  const shown = {};
  let hits = [];
  let hit = -1;
  let after = null; // what to do with the camera once Python has answered

  function send(action, more = {}, then = null) {
    after = then;
    root.classList.add("df-busy");
    model.send({ action, ...more });
  }

  /** Keeps a node where it is on the screen while the layout changes around it. */
  function holding(key) {
    const was = drawn(key)[0]?.getBoundingClientRect();
    return () => {
      const now = drawn(key)[0]?.getBoundingClientRect();
      if (was && now) camera.pan(was.left - now.left, was.top - now.top);
    };
  }

  function showChange() {
    const node = one(".node.selected") ?? one(".node.added");
    if (node) camera.reveal(node);
    else camera.fit(0.8);
  }

  function update() {
    const status = model.get("status");
    for (const [name, element] of [["picture", sheet], ["panel", panel]]) {
      if (shown[name] === model.get(name)) continue; // so a refused form keeps what was typed
      element.innerHTML = shown[name] = model.get(name);
      if (element !== panel) continue;
      const change = panel.querySelector(".df-code mark");
      panel.scrollTop = change ? change.offsetTop - panel.clientHeight / 3 : 0;
    }
    root.dataset.shows = status.tab;
    target.value = status.target;
    for (const tab of all("[data-tab]")) tab.ariaSelected = tab.dataset.tab === status.tab;
    for (const button of all("[data-send]")) button.disabled = !status[button.dataset.send];
    one(".df-notice").textContent = status.notice;
    one(".df-notice").classList.toggle("df-failed", Boolean(status.failed));
    mark("selected", drawn(status.selected));
    find();
    root.classList.remove("df-busy");
    after?.();
    after = null;
  }

  function mark(name, nodes) {
    for (const node of all(`.node.${name}`)) node.classList.remove(name);
    for (const node of nodes) node.classList.add(name);
  }

  /** A hit that is folded away lights up what holds it. */
  function find() {
    const wanted = search.value.trim().toLowerCase();
    hits = wanted ? model.get("index").filter(([, text]) => text.includes(wanted)) : [];
    const present = new Set(all("[data-key]").map((node) => node.dataset.key));
    const nearest = ([key, , around]) => [...around, key].findLast((k) => present.has(k));
    const lit = new Set(hits.map(nearest));
    mark("found", all("[data-key]").filter((node) => lit.has(node.dataset.key)));
    hit = Math.min(hit, hits.length - 1);
    const count = hit < 0 ? `${hits.length} found` : `${hit + 1} of ${hits.length}`;
    one("output").textContent = wanted ? count : "";
  }

  const commands = {
    in: () => camera.zoom(1.25),
    out: () => camera.zoom(0.8),
    fit: () => camera.fit(),
    unfold: () => send("unfold", { everything: true }, () => camera.fit(0.8)),
    fold: () => send("unfold", { everything: false }, () => camera.fit(0.8)),
    async copy() {
      const source = one("[data-copy]");
      if (!source) return;
      getSelection().selectAllChildren(source); // all that a page without a clipboard can offer
      await navigator.clipboard?.writeText(source.textContent);
    },
  };

  root.addEventListener("click", ({ target: clicked }) => {
    const { do: command, send: action, tab } = clicked.dataset;
    if (command) commands[command]();
    if (action) send(action, {}, showChange);
    if (tab) send("show", { tab, target: target.value });
  });
  target.addEventListener("change", () => send("show", { tab: "code", target: target.value }));

  panel.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !event.target.matches("input")) return;
    event.preventDefault(); // inside JupyterLab, the browser's own submission does not happen
    event.target.form.requestSubmit();
  });
  panel.addEventListener("submit", (event) => {
    event.preventDefault();
    const options = Object.fromEntries(new FormData(event.target));
    if ("save" in event.target.dataset) return send("save", options);
    const { version, selected: key } = model.get("status");
    const [offer, hold] = [Number(event.target.dataset.offer), holding(key)];
    send("apply", { version, key, offer, options }, () => {
      if (model.get("status").failed) return;
      canvas.focus({ preventScroll: true });
      if (key) hold();
      else camera.fit(0.8);
      showChange();
    });
  });

  search.addEventListener("input", () => {
    hit = -1;
    find();
  });
  search.addEventListener("keydown", ({ key, shiftKey }) => {
    if (key !== "Enter" || !hits.length) return;
    hit = (shiftKey ? Math.max(hit, 0) - 1 + hits.length : hit + 1) % hits.length;
    send("select", { key: hits[hit][0] }, showChange);
  });

  canvas.addEventListener("keydown", (event) => {
    const steps = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };
    if (event.ctrlKey || event.metaKey) {
      if (event.key.toLowerCase() !== "z") return;
      send(event.shiftKey ? "redo" : "undo", {}, showChange);
    } else if (event.key in steps) camera.pan(...steps[event.key]);
    else if (event.key === "Escape") send("select", { key: "" });
    else return;
    event.preventDefault();
  });

  // Until the canvas has been clicked, the wheel still scrolls the notebook.
  canvas.addEventListener("wheel", (event) => {
    const frame = canvas.getBoundingClientRect();
    if (event.ctrlKey || event.metaKey) {
      const factor = Math.exp(-Math.max(-25, Math.min(event.deltaY, 25)) / 120);
      camera.zoom(factor, event.clientX - frame.left, event.clientY - frame.top);
    } else if (canvas.matches(":focus")) camera.pan(-event.deltaX, -event.deltaY);
    else return;
    event.preventDefault();
  }, { passive: false });

  // A press is a click, unless it moves far enough to be a drag.
  let press = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    press = { on: event.target, x: event.clientX, y: event.clientY, dragging: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", ({ clientX: x, clientY: y }) => {
    if (!press || (!press.dragging && Math.hypot(x - press.x, y - press.y) < 4)) return;
    camera.pan(x - press.x, y - press.y);
    Object.assign(press, { x, y, dragging: true });
  });
  canvas.addEventListener("pointercancel", () => (press = null));
  canvas.addEventListener("pointerup", () => {
    if (press && !press.dragging) {
      const fold = press.on.closest("[data-fold]")?.dataset.fold;
      if (fold) send("fold", { key: fold }, holding(fold));
      else send("select", { key: press.on.closest("[data-key]")?.dataset.key ?? "" });
    }
    press = null;
  });

  // Each host has its own way to say that it is dark, but all of them then have light text.
  function followTheme() {
    const [red, green, blue] = getComputedStyle(el).color.match(/[\d.]+/g) ?? [0, 0, 0];
    root.style.colorScheme = 0.3 * red + 0.6 * green + 0.1 * blue > 128 ? "dark" : "light";
  }
  const themes = new MutationObserver(followTheme);
  themes.observe(document.body, { attributes: true });
  const preference = matchMedia("(prefers-color-scheme: dark)");
  preference.addEventListener("change", followTheme);

  // It has no size until the host has put it on the page.
  let width = 0;
  const sizes = new ResizeObserver(() => {
    if (!canvas.clientWidth) return;
    followTheme();
    if (width) camera.pan((canvas.clientWidth - width) / 2, 0);
    else camera.fit(0.8);
    width = canvas.clientWidth;
  });
  sizes.observe(canvas);

  model.on("change:status", update);
  update();
  return () => {
    themes.disconnect();
    sizes.disconnect();
    preference.removeEventListener("change", followTheme);
    model.off("change:status", update);
  };
}

/** On a page of its own, two prepared pictures stand in for Python. */
export function standalone({ folded, unfolded, index, panels }) {
  const status = { selected: "", tab: "node", notice: "" };
  const state = { picture: folded, panel: panels[""], index, status };
  let changed;
  function send({ action, key, everything }) {
    if (action === "select") {
      [status.selected, state.panel] = [key, panels[key]];
      if (key && !document.querySelector(`[data-key="${CSS.escape(key)}"]`)) state.picture = unfolded;
    }
    if (action === "fold") state.picture = state.picture === folded ? unfolded : folded;
    if (action === "unfold") state.picture = everything ? unfolded : folded;
    changed();
  }
  const model = { get: (name) => state[name], on: (_, listener) => (changed = listener), send };
  render({ model, el: document.body });
  document.querySelector(".df-explorer").classList.add("df-standalone");
  document.querySelector(".df-canvas").focus();
}

export default { render };
