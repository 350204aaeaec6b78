// Draws galaxies about a mass that can be dragged, or moved with the arrow keys. The lensing is
// worked out in Python; this only turns its table to face the mass. A scene holds:
//   half_width, reach  half the side of the field, and how far from its centre the mass may go
//   galaxies           [x, y, e1, e2] for each, with the shape that it has of its own
//   stretch            the e1 added at 0, 1, 2, ... arcseconds along x from the mass
//   colours            of the galaxies and of the mass
function render({ model, el }) {
  const add = (parent, tag, attributes) =>
    set(parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag)), attributes);
  const set = (node, attributes) => {
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
  };
  const svg = add(el, "svg", {
    class: "sky", tabindex: 0, role: "application",
    "aria-label": "Galaxies behind a mass. Drag the mass, or move it with the arrow keys.",
    style: "display: block; width: 100%; background: white; border: 1px solid #8a939e; " +
      "cursor: grab; touch-action: none; user-select: none",
  });
  const field = add(svg, "g", { transform: "scale(1 -1)" });
  const galaxies = add(field, "g", {});
  const mass = add(field, "path", {
    class: "mass", d: "M-6 0H6M0-6V6M-9 0A9 9 0 0 0 9 0A9 9 0 0 0-9 0",
    fill: "none", "stroke-width": 2,
  });
  let place = model.get("place"), dragging = false;

  function draw() {
    const { half_width: half, galaxies: shapes, stretch, colours } = model.get("scene");
    if (!shapes) return;
    set(svg, { viewBox: `${-half} ${-half} ${2 * half} ${2 * half}` });
    set(galaxies, { fill: colours[0] });
    set(mass, { stroke: colours[1], transform: `translate(${place})` });
    shapes.forEach(([x, y, own1, own2], i) => {
      const dx = x - place[0], dy = y - place[1], turn = 2 * Math.atan2(dy, dx);
      const added = stretch[Math.round(Math.hypot(dx, dy))];
      const e1 = own1 + added * Math.cos(turn), e2 = own2 + added * Math.sin(turn);
      const size = Math.min(Math.hypot(e1, e2), 0.85), degrees = Math.atan2(e2, e1) * 90 / Math.PI;
      set(galaxies.children[i] ?? add(galaxies, "ellipse", {}), {
        rx: 4 * (1 + size), ry: 4 * (1 - size), transform: `translate(${x} ${y}) rotate(${degrees})`,
      });
    });
  }
  function moveTo(x, y) {
    const { reach } = model.get("scene");
    place = [x, y].map((each) => Math.round(Math.max(-reach, Math.min(reach, each))));
    draw();
  }
  function follow({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(field.getScreenCTM().inverse());
    moveTo(x, y);
  }
  function drop() {
    dragging = false;
    model.set("place", place);
    model.save_changes();
  }
  const arrows = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
  svg.onpointerdown = (event) => {
    dragging = true;
    svg.setPointerCapture(event.pointerId);
    follow(event);
  };
  svg.onpointermove = (event) => dragging && follow(event);
  svg.onlostpointercapture = drop;
  svg.onkeydown = (event) => {
    const arrow = arrows[event.key], step = model.get("scene").reach / 3;
    if (!arrow) return;
    event.preventDefault();
    moveTo(place[0] + step * arrow[0], place[1] + step * arrow[1]);
    drop();
  };
  model.on("change:scene", draw);
  model.on("change:place", () => dragging || moveTo(...model.get("place")));
  draw();
}
