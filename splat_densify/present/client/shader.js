// Amends viser's vertex shader as it is compiled, so that it draws the Gaussians that training drew.
// viser skips the small ones, and those whose centre is off the screen, such as most of a sky.
// A shader that lacks one of these lines, as another release's may, is left alone.
() => {
  const limited = (axis, index) => {
    const limit = `1.3 / projectionMatrixCustom[${index}][${index}]`;
    return `-f${axis} * clamp(c_cam.${axis} / c_cam.z, -${limit}, ${limit}) / c_cam.z`;
  };
  const edits = [
    ["float clip = 1.1 * pos2d.w;", "float clip = 100.0 * pos2d.w;"],
    // As in gsplat, the projection's slope stops growing a little outside the picture.
    ["-(fx * c_cam.x) / (c_cam.z * c_cam.z)", limited("x", 0)],
    ["-(fy * c_cam.y) / (c_cam.z * c_cam.z)", limited("y", 1)],
    ["if (weightedDeterminant < 0.25)", "if (weightedDeterminant <= 0.0)"],
    // viser's formula for the longer axis is 0 / 0 if that lies level.
    [
      "vec2 diagonalVector = normalize(vec2(offDiag, lambda1 - diag1));",
      `float turn = radius > 0.0 ? 0.5 * atan(2.0 * offDiag, diag1 - diag2) : 0.0;
      vec2 diagonalVector = vec2(cos(turn), sin(turn));`,
    ],
  ];
  const context = WebGL2RenderingContext.prototype;
  const setSource = context.shaderSource;
  context.shaderSource = function (shader, source) {
    if (edits.every(([old]) => source.includes(old))) {
      source = edits.reduce((text, [old, amended]) => text.replace(old, amended), source);
    }
    setSource.call(this, shader, source);
  };
}
