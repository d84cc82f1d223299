// Shows all heads of one kind of attention in small, and the chosen one with its labels.
(() => {
  const byId = (id) => document.getElementById(id);
  const sentences = JSON.parse(byId("attention-data").textContent);
  const hint = "Point at a cell to read its weight.";
  const view = { sentence: 0, kind: "cross", layer: Infinity, head: 0 };

  function add(parent, tag, properties = {}) {
    return parent.appendChild(Object.assign(document.createElement(tag), properties));
  }

  // A byte is 255 times the square root of a weight. Masked cells are null.
  function reader({ weights, heads, queries, keys }) {
    const bytes = atob(weights);
    return (layer, head, query, key) => {
      const byte = bytes.charCodeAt(((layer * heads + head) * queries.length + query) * keys.length + key);
      return view.kind === "decoder" && key > query && byte === 0 ? null : byte / 255;
    };
  }

  function colour(root) {
    if (root === null) return "#cfd3d9";
    return `rgb(${[[247, 8], [251, 60], [255, 150]].map(([from, to]) => Math.round(from + (to - from) * root))})`;
  }

  function drawHeads(maps, read) {
    const grid = byId("heads");
    grid.replaceChildren();
    grid.style.gridTemplateColumns = `repeat(${maps.heads + 1}, max-content)`;
    add(grid, "span");
    for (let head = 0; head < maps.heads; head++) add(grid, "span", { textContent: `head ${head + 1}` });
    for (let layer = 0; layer < maps.layers; layer++) {
      add(grid, "span", { textContent: `layer ${layer + 1}` });
      for (let head = 0; head < maps.heads; head++) {
        const button = add(grid, "button", {
          ariaLabel: `layer ${layer + 1}, head ${head + 1}`,
          ariaPressed: layer === view.layer && head === view.head,
          onclick: () => show({ layer, head }),
        });
        const size = { width: maps.keys.length, height: maps.queries.length };
        const pen = add(button, "canvas", size).getContext("2d");
        maps.queries.forEach((_, query) => maps.keys.forEach((_, key) => {
          pen.fillStyle = colour(read(layer, head, query, key));
          pen.fillRect(key, query, 1, 1);
        }));
      }
    }
  }

  function drawMap(maps, read) {
    const table = byId("map");
    table.replaceChildren();
    const top = add(table, "tr");
    add(top, "th");
    for (const key of maps.keys) add(add(top, "th", { scope: "col" }), "span", { textContent: key });
    maps.queries.forEach((label, query) => {
      const row = add(table, "tr");
      add(row, "th", { scope: "row", textContent: label });
      maps.keys.forEach((_, key) => {
        const root = read(view.layer, view.head, query, key);
        const cell = add(row, "td");
        cell.style.background = colour(root);
        cell.onpointerenter = cell.onpointerleave = (event) => {
          const isOver = event.type === "pointerenter";
          for (const heading of [row.cells[0], top.cells[key + 1]]) heading.classList.toggle("chosen", isOver);
          const weight = root === null ? "masked" : (root * root).toFixed(2);
          byId("weight").textContent = isOver ? `${label} → ${maps.keys[key]}: ${weight}` : hint;
        };
      });
    });
  }

  function show(changes) {
    Object.assign(view, changes);
    const sentence = sentences[view.sentence], maps = sentence[view.kind], read = reader(maps);
    view.layer = Math.min(view.layer, maps.layers - 1);
    for (const button of document.querySelectorAll("[data-kind]"))
      button.ariaPressed = button.dataset.kind === view.kind;
    byId("translation").textContent = `→ ${sentence.translation}`;
    byId("caption").textContent = `${maps.title}. Layer ${view.layer + 1}, head ${view.head + 1}; a row attends to the columns.`;
    byId("weight").textContent = hint;
    drawHeads(maps, read);
    drawMap(maps, read);
  }

  for (const { text } of sentences) add(byId("sentence"), "option", { textContent: text });
  byId("sentence").onchange = (event) => show({ sentence: event.target.selectedIndex });
  for (const button of document.querySelectorAll("[data-kind]"))
    button.onclick = () => show({ kind: button.dataset.kind });
  show({});
})();
